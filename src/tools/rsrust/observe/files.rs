//! Opens the memfds of another process, through /proc.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use procfs::ProcResult;
use procfs::process::FDTarget;

pub struct MemFile {
    pub file: File,
    pub inode: u64,
    descriptor: String,
}

impl MemFile {
    /// Those that have this name.
    pub fn all_of(pid: u32, name: &str, writable: bool) -> ProcResult<Vec<Self>> {
        let name = FDTarget::MemFD(format!("{name} (deleted)"));
        let descriptors = procfs::process::Process::new(pid.cast_signed())?.fd()?.flatten();
        let named = descriptors.filter(|descriptor| descriptor.target == name);
        let link = |fd| format!("/proc/{pid}/fd/{fd}");
        Ok(named.filter_map(|it| Self::open(link(it.fd).as_ref(), writable)).collect())
    }

    pub fn is_held_by(&self, pid: u32) -> bool {
        fs::metadata(format!("/proc/{pid}/fd/{}", self.descriptor))
            .is_ok_and(|metadata| metadata.is_file() && metadata.ino() == self.inode)
    }

    /// The descriptor may have been replaced by now, and merely opening a pipe or a device has
    /// effects, so look first through O_PATH.
    fn open(link: &Path, writable: bool) -> Option<Self> {
        let handle = File::options().read(true).custom_flags(libc::O_PATH).open(link).ok()?;
        let inode = handle.metadata().ok().filter(|metadata| metadata.is_file())?.ino();
        let same_file = format!("/proc/self/fd/{}", handle.as_raw_fd());
        let mut options = File::options();
        let file = options
            .read(true)
            .write(writable)
            .custom_flags(libc::O_NONBLOCK)
            .open(same_file)
            .ok()?;
        Some(Self { file, inode, descriptor: link.file_name()?.to_str()?.to_owned() })
    }
}
