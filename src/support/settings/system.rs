//! What the loader needs from the system. Files are read by raw calls, which no hook sees.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::io;
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::{FileType, Mode, OFlags};

const MAX_FILE_BYTES: usize = 1 << 20;

/// The program is setuid, setgid or has file capabilities, so its caller is not to be trusted.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: getauxval only reads the process's auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The executable's real path and the path given to exec, which may be a link or a script.
/// The caller chooses the second, so a privileged program goes by the first alone.
pub(crate) fn program_paths() -> Vec<String> {
    let real = rustix::fs::readlink("/proc/self/exe", Vec::new()).ok();
    let invoked = invoked_path().filter(|_| !is_privileged());
    real.as_deref().into_iter().chain(invoked).map(|path| path.to_string_lossy().into()).collect()
}

fn invoked_path<'a>() -> Option<&'a CStr> {
    // SAFETY: getauxval only reads the process's auxiliary vector.
    let path = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const c_char;
    // SAFETY: AT_EXECFN points to a C string on the initial stack, which is never freed.
    (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })
}

/// The file exists and belongs to this user or root. Under sudo, `HOME` may be someone else's.
pub(crate) fn is_own_file(path: &Path) -> bool {
    rustix::fs::stat(path)
        .is_ok_and(|stat| stat.st_uid == 0 || stat.st_uid == rustix::process::geteuid().as_raw())
}

/// Refuses pipes, devices and huge files, which could stall the program at start-up.
pub(crate) fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    // As glibc does: a seccomp filter may not allow the older call.
    let file = rustix::fs::openat(rustix::fs::CWD, path, flags, Mode::empty())?;
    if FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_FILE_BYTES {
        bytes.reserve(4096);
        if rustix::io::retry_on_intr(|| rustix::io::read(&file, spare_capacity(&mut bytes)))? == 0 {
            return Ok(bytes);
        }
    }
    Err(io::Error::other("larger than 1 MiB"))
}
