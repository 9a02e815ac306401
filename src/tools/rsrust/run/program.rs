//! Tells from a program's file how the library can reach its sockets.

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
        .find(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

pub enum Reach {
    /// By `LD_PRELOAD`. A script or an unreadable file gets the benefit of the doubt.
    Preload,
    /// A static Go program needs the launcher.
    Launcher,
    /// Completes the sentence "PROGRAM ...".
    Never(String),
}

pub fn reach(path: &Path) -> Reach {
    if let Some(privilege) = privilege(path) {
        return Reach::Never(format!("{privilege}, so the dynamic loader ignores LD_PRELOAD"));
    }
    let (Some(program), Some(own)) =
        (Binary::read(path), Binary::read(Path::new("/proc/self/exe")))
    else {
        return Reach::Preload;
    };
    let never = |obstacle: &str| Reach::Never(obstacle.into());
    match program.loader {
        _ if program.machine != own.machine => never("is built for another architecture"),
        Some(loader) if loader.contains("ld-musl") => {
            never("uses musl, and the library needs glibc")
        }
        Some(_) if !program.is_go => Reach::Preload,
        loader => match rsrust_go::recognise(path) {
            Ok(()) if loader.is_none() && is_executable(path) => Reach::Launcher,
            Ok(()) => Reach::Preload,
            Err(obstacle) if program.is_go => Reach::Never(obstacle.to_string()),
            Err(_) => never("is statically linked, so nothing can be preloaded into it"),
        },
    }
}

fn privilege(path: &Path) -> Option<&'static str> {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
    let mode = Mode::from_raw_mode(metadata.mode());
    if mode.contains(Mode::SUID) && metadata.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID) && metadata.gid() != getgid().as_raw()
    {
        return Some("is setuid or setgid");
    }
    let has_capabilities = rustix::fs::getxattr(path, "security.capability", &mut [0; 64]).is_ok();
    (has_capabilities && !getuid().is_root()).then_some("has file capabilities")
}

struct Binary {
    machine: (elf::file::Class, u16),
    loader: Option<String>,
    is_go: bool,
}

impl Binary {
    fn read(path: &Path) -> Option<Self> {
        let file = path.is_file().then(|| File::open(path).ok())??;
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
