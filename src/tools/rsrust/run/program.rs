//! Tells from a program's file whether a preloaded library can reach its sockets.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::endian::AnyEndian;
use rustix::fs::{Access, Mode};
use rustix::process::{getgid, getuid};

/// Searches `PATH` as execvp does.
pub fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
}

/// Completes the sentence "PROGRAM ...". A script or an unreadable file gets the benefit of the doubt.
pub fn obstacle(path: &Path) -> Option<&'static str> {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
    let mode = Mode::from_raw_mode(metadata.mode());
    if mode.contains(Mode::SUID) && metadata.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID) && metadata.gid() != getgid().as_raw()
    {
        return Some("is setuid or setgid, so the dynamic loader ignores LD_PRELOAD");
    }
    let has_capabilities = rustix::fs::getxattr(path, "security.capability", &mut [0; 64]).is_ok();
    if has_capabilities && !getuid().is_root() {
        return Some("has file capabilities, so the dynamic loader ignores LD_PRELOAD");
    }

    let (program, own) = (Binary::read(path)?, Binary::read(Path::new("/proc/self/exe"))?);
    match program.loader {
        _ if program.is_go => Some("is a Go program, which makes system calls without libc"),
        _ if program.machine != own.machine => Some("is built for another architecture"),
        None => Some("is statically linked, so nothing can be preloaded into it"),
        Some(loader) if loader.contains("ld-musl") => {
            Some("uses musl, and the library needs glibc")
        }
        Some(_) => None,
    }
}

struct Binary {
    machine: (elf::file::Class, u16),
    loader: Option<String>,
    is_go: bool,
}

impl Binary {
    fn read(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
        let loader = elf.segments().iter().find(|s| s.p_type == elf::abi::PT_INTERP).map(|s| {
            let mut name = vec![0; s.p_filesz.min(4096) as usize];
            let length = file.read_at(&mut name, s.p_offset).unwrap_or(0);
            String::from_utf8_lossy(&name[..length]).into_owned()
        });
        let is_go = [".go.buildinfo", ".note.go.buildid"]
            .iter()
            .any(|name| matches!(elf.section_header_by_name(name), Ok(Some(_))));
        Some(Self { machine: (elf.ehdr.class, elf.ehdr.e_machine), loader, is_go })
    }
}
