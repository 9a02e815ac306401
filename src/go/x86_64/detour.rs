//! Sends a preloaded program's exec of a static Go program through the launcher.
//!
//! It runs at every exec and spawn, perhaps in a child of vfork, so nothing stays allocated.

use std::ffi::{CStr, CString, c_char};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{Elf64_Ehdr, Elf64_Phdr};
use rustix::fs::{self, Access, FileType, Mode, OFlags, Stat};

use super::handover::{LAUNCHER, QUIETLY};
use super::recognition::{Image, Mapped, Program};
use super::sys::{self, Strings};
use crate::{Exec, Obstacle};

/// With more arguments, or a longer path, the program runs on TCP.
const MOST_WORDS: usize = 1024;
const LONGEST_PATH: usize = 1024;
/// Where the command is, from the library's folder: in a build, in a prefix, and in Debian's layout.
const PLACES: [&[u8]; 3] = [b"rsrust", b"../bin/rsrust", b"../../bin/rsrust"];
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

unsafe extern "C" {
    static program_invocation_name: *const c_char;
}

/// The parts of the launcher's command line. They borrow the caller's strings.
#[derive(Clone, Copy)]
pub struct Detour<'a> {
    /// The program is `name` in this folder, which may be empty.
    folder: &'a [u8],
    name: &'a CStr,
    arguments: Strings,
    library: &'a [u8],
    /// The library's entry in the new program's `LD_PRELOAD`.
    preload: &'a [u8],
    place: &'static [u8],
}

impl<'a> Detour<'a> {
    /// `None` unless the program is static Go, and is meant to have the library. This makes
    /// descriptors, and closes them.
    ///
    /// # Safety
    /// What can be read through the pointers must outlast the result.
    pub unsafe fn find(exec: Exec, library: &'a CStr) -> Option<Self> {
        let Exec { name, searches, arguments, environment } = exec;
        // SAFETY: libc's own string, and one that the kernel has read.
        let name = unsafe {
            let own_name = program_invocation_name.as_ref().map(|it| CStr::from_ptr(it));
            (own_name != Some(LAUNCHER) && is_readable(name as usize))
                .then(|| CStr::from_ptr(name))?
        };
        let (folder, path, file) = match searches && !name.to_bytes().contains(&b'/') {
            true => search_path().find_map(|folder| executable(folder, name))?,
            false => executable(b"", name)?,
        };
        (is_static_go(&path, &file) && is_list(arguments) && is_list(environment)).then_some(())?;

        // SAFETY: it is a list.
        let (mut variables, library) = (unsafe { sys::strings(environment) }, library.to_bytes());
        let preloads = variables.find_map(|each| each.to_bytes().strip_prefix(b"LD_PRELOAD="))?;
        let mut preloads = preloads.split(|byte| b": ".contains(byte));
        let preload = preloads.find(|entry| file_name(entry) == file_name(library))?;
        let place = PLACES.into_iter().find(|place| is_command(library, place));
        if place.is_none() {
            let path = Path::new(std::ffi::OsStr::from_bytes(path.to_bytes()));
            crate::record(path, &Obstacle::NoCommand);
        }
        Some(Self { folder, name, arguments, library, preload, place: place? })
    }

    /// Gives `exec` the command's path and its arguments. `None` if they do not fit.
    ///
    /// # Safety
    /// As [`Self::find`].
    #[inline(never)]
    pub unsafe fn take<T>(self, exec: impl FnOnce(*const c_char, Strings) -> T) -> Option<T> {
        let [mut command, mut program, mut preload] = [[0; LONGEST_PATH]; 3];
        let command = join(&mut command, [folder_of(self.library), self.place])?;
        let separator: &[u8] = if self.folder.is_empty() { b"" } else { b"/" };
        let program = join(&mut program, [self.folder, separator, self.name.to_bytes()])?;
        let own = [LAUNCHER, join(&mut preload, [self.preload])?, QUIETLY, program];
        // SAFETY: the caller's promise.
        let mut words = own.into_iter().chain(unsafe { sys::strings(self.arguments) });
        let mut list = [std::ptr::null(); MOST_WORDS + 1];
        list[..MOST_WORDS]
            .iter_mut()
            .zip(&mut words)
            .for_each(|(slot, word)| *slot = word.as_ptr());
        words.next().is_none().then(|| exec(command.as_ptr(), list.as_ptr()))
    }
}

/// The kernel is asked, as a fault here could not be caught. It reads a path up to its first zero.
fn is_readable(address: usize) -> bool {
    let mut status = std::mem::MaybeUninit::<Stat>::uninit();
    let arguments = [libc::AT_FDCWD as usize, address, status.as_mut_ptr() as usize, 0];
    // SAFETY: the call writes only the record.
    unsafe { sys::syscall(libc::SYS_newfstatat, arguments) != -libc::EFAULT as isize }
}

fn is_list(list: Strings) -> bool {
    let places = (0..).map(|index| list.wrapping_add(index));
    // SAFETY: each word is read only after the kernel has read it.
    let strings = places.map_while(|at| is_readable(at as usize).then(|| unsafe { *at }));
    strings.take_while(|it| it.is_null() || is_readable(*it as usize)).any(<*const _>::is_null)
}

fn search_path<'a>() -> impl Iterator<Item = &'a [u8]> {
    // SAFETY: as for execvp, no other thread may be changing the environment.
    let path = unsafe { libc::getenv(c"PATH".as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    path.map_or(DEFAULT_PATH, CStr::to_bytes).split(|byte| *byte == b':')
}

fn executable<'a>(folder: &'a [u8], name: &CStr) -> Option<(&'a [u8], CString, Stat)> {
    let separator: &[u8] = if folder.is_empty() { b"" } else { b"/" };
    let path = CString::new([folder, separator, name.to_bytes()].concat()).ok()?;
    let file = fs::stat(&path).ok()?;
    let is_regular = FileType::from_raw_mode(file.st_mode) == FileType::RegularFile;
    (is_regular && file.st_mode & 0o111 != 0).then_some((folder, path, file))
}

/// The cheapest tests come first. In the launcher, a path in /proc or /dev would name another file.
/// A traced exec gains no privileges, and the program's own tracer would see one exec too many.
fn is_static_go(path: &CStr, status: &Stat) -> bool {
    let Ok(file) = fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).map(File::from)
    else {
        return false;
    };
    is_static(&file)
        && ![&b"/proc/"[..], b"/dev/"].iter().any(|it| path.to_bytes().starts_with(it))
        && !Mode::from_raw_mode(status.st_mode).intersects(Mode::SUID | Mode::SGID)
        && Mapped::new(&file)
            .is_ok_and(|it| Image::of_file(&it).is_some_and(|it| Program::find(&it).is_ok()))
        && fs::access(path, Access::EXEC_OK).is_ok()
        && fs::getxattr(path, c"security.capability", &mut [0; 64]).is_err()
        && std::fs::read("/proc/thread-self/status")
            .is_ok_and(|status| String::from_utf8_lossy(&status).contains("\nTracerPid:\t0\n"))
}

/// Whether it is an ELF file whose first program headers name no dynamic loader.
fn is_static(file: &File) -> bool {
    let mut start = [0; 1024];
    let len = rustix::io::read(file, &mut start).unwrap_or(0);
    let headers = start[..len].get(size_of::<Elf64_Ehdr>()..).unwrap_or_default();
    let mut kinds = headers.chunks_exact(size_of::<Elf64_Phdr>()).map(|it| &it[..4]);
    start.starts_with(b"\x7fELF") && kinds.all(|kind| kind != libc::PT_INTERP.to_le_bytes())
}

/// Whoever could have replaced the library is trusted with the command too, and nobody else.
fn is_command(library: &[u8], place: &[u8]) -> bool {
    let command = [folder_of(library), place].concat();
    let owners = fs::stat(library).and_then(|own| Ok([own.st_uid, fs::stat(&*command)?.st_uid]));
    owners.is_ok_and(|[own, its]| its == own || its == 0)
        && fs::access(&*command, Access::EXEC_OK).is_ok()
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

/// With its last slash.
fn folder_of(path: &[u8]) -> &[u8] {
    &path[..path.len() - file_name(path).len()]
}

/// The buffer must hold zeroes.
fn join<'a, const N: usize>(buffer: &'a mut [u8], parts: [&[u8]; N]) -> Option<&'a CStr> {
    let mut at = 0;
    for part in parts {
        buffer.get_mut(at..at + part.len())?.copy_from_slice(part);
        at += part.len();
    }
    CStr::from_bytes_until_nul(buffer).ok()
}
