//! Socket files in a folder that strangers may write to.
//!
//! Paths go through /proc, so that no link is followed and the folder's own path may be of any length.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rsrust_status::{Failure, Reason, Step};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

use crate::failed;
use crate::rendezvous::FLAGS;

const PREFIX: &str = "rsrust-";
/// A stranger who fills the folder must not hold up a program's call.
const LONGEST_SWEEP: usize = 1024;

pub struct Folder {
    fd: OwnedFd,
    path: PathBuf,
}

/// A listener's file, removed on drop.
#[derive(Default)]
pub struct Name(PathBuf);

impl Drop for Name {
    fn drop(&mut self) {
        let _ = fs::unlinkat(fs::CWD, &self.0, AtFlags::empty());
    }
}

fn unusable(errno: Errno) -> Failure {
    failed(Step::OpenFolder)(errno).because(Reason::Rendezvous)
}

impl Folder {
    /// Refuses one in which anyone may replace our files.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = fs::open(path, flags, Mode::empty()).map_err(unusable)?;
        let mode = Mode::from_raw_mode(fs::fstat(&fd).map_err(unusable)?.st_mode);
        if mode.contains(Mode::WOTH) && !mode.contains(Mode::SVTX) {
            return Err(unusable(Errno::PERM));
        }
        Ok(Self { fd, path: path.into() })
    }

    /// Also returns the inode of its file.
    pub fn listen(&self, socket: &OwnedFd, name: &str) -> Result<(Name, u64), Failure> {
        let refused = |errno| failed(Step::Bind)(errno).because(Reason::Rendezvous);
        let name = format!("{PREFIX}{name}");
        let address = SocketAddrUnix::new(format!("{}/{name}", through_proc(&self.fd)));
        let bind = || address.clone().and_then(|address| net::bind(socket, &address));
        match bind() {
            Err(Errno::ADDRINUSE) if self.remove_if_dead(&name) => bind(),
            bound => bound,
        }
        .map_err(refused)?;
        let file = Name(self.path.join(&name));
        let (handle, inode) = self.socket_file(&name).map_err(refused)?;
        fs::chmodat(fs::CWD, through_proc(&handle), Mode::from_raw_mode(0o666), AtFlags::empty())
            .and_then(|()| net::listen(socket, 4))
            .map_err(refused)?;
        Ok((file, inode))
    }

    /// Returns the inode of the listener's file.
    pub fn connect(
        &self,
        socket: &OwnedFd,
        name: &str,
        shunned: Option<u64>,
    ) -> Result<u64, Errno> {
        self.connect_to_file(socket, &format!("{PREFIX}{name}"), shunned)
    }

    /// Removes our kind of file wherever no socket stands behind it.
    pub fn sweep(&self) {
        let Ok(entries) = Dir::read_from(self) else { return };
        for entry in entries.map_while(Result::ok).take(LONGEST_SWEEP) {
            if let Ok(name) = entry.file_name().to_str()
                && name.starts_with(PREFIX)
            {
                self.remove_if_dead(name);
            }
        }
    }

    /// A socket of another type can tell without disturbing a listener.
    fn remove_if_dead(&self, name: &str) -> bool {
        let probe = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, FLAGS, None);
        probe.is_ok_and(|probe| self.connect_to_file(&probe, name, None) == Err(Errno::CONNREFUSED))
            && fs::unlinkat(self, name, AtFlags::empty()).is_ok()
    }

    fn connect_to_file(
        &self,
        socket: &OwnedFd,
        name: &str,
        shunned: Option<u64>,
    ) -> Result<u64, Errno> {
        let (file, inode) = self.socket_file(name)?;
        if shunned == Some(inode) {
            return Err(Errno::NOENT);
        }
        net::connect(socket, &SocketAddrUnix::new(through_proc(&file))?).map(|()| inode)
    }

    fn socket_file(&self, name: &str) -> Result<(OwnedFd, u64), Errno> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = fs::openat(self, name, flags, Mode::empty())?;
        let stat = fs::fstat(&file)?;
        match (FileType::from_raw_mode(stat.st_mode), stat.st_nlink) {
            (FileType::Socket, 1) => Ok((file, stat.st_ino)),
            _ => Err(Errno::NOTSOCK),
        }
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn through_proc(file: &OwnedFd) -> String {
    format!("/proc/thread-self/fd/{}", file.as_raw_fd())
}
