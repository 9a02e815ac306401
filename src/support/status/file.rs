//! The anonymous files in which a process states its figures.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, Mode};
use rustix::process::{self, Resource};

/// Only the same user or root can open it.
pub(crate) fn create_file(name: &str) -> io::Result<OwnedFd> {
    let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    Ok(file)
}

/// Growing a memfd past this would kill the program with SIGXFSZ.
pub(crate) fn file_size_limit() -> u64 {
    process::getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}
