//! Making, copying and closing descriptors.

use std::ffi::c_int;

use libc::*;

use super::{Fd, Plain, Result, descriptor};

unsafe extern "C" {
    safe fn closefrom(lowest: c_int);
}

impl Fd {
    pub fn close(self) -> Result {
        call!(close(self.0))
    }

    /// As libuv closes.
    pub fn close_by_syscall(self) -> Result {
        call!(syscall(SYS_close, self.0))
    }

    pub fn close_range(self, last: c_uint, flags: c_uint) -> Result {
        call!(close_range(self.0 as c_uint, last, flags as c_int))
    }

    pub fn closefrom(self) {
        closefrom(self.0);
    }

    pub fn dup(self) -> Result<Fd> {
        call!(dup(self.0)).map(descriptor)
    }

    pub fn dup2(self, target: Fd) -> Result<Fd> {
        call!(dup2(self.0, target.0)).map(descriptor)
    }

    pub fn dup3(self, target: Fd, flags: c_int) -> Result<Fd> {
        call!(dup3(self.0, target.0, flags)).map(descriptor)
    }

    /// For commands that take an integer.
    pub fn fcntl(self, command: c_int, argument: c_int) -> Result {
        call!(fcntl(self.0, command, argument))
    }

    /// For requests that read or write one integer.
    pub fn ioctl(self, request: Ioctl, mut value: c_int) -> Result<c_int> {
        call!(ioctl(self.0, request, &raw mut value)).map(|_| value)
    }

    pub fn is_socket(self) -> Result<bool> {
        let mut status = stat::zeroed();
        call!(fstat(self.0, &mut status)).map(|_| status.st_mode & S_IFMT == S_IFSOCK)
    }

    pub fn seek(self, offset: i64, whence: c_int) -> Result {
        call!(lseek(self.0, offset, whence))
    }
}

/// The reading end, then the writing end.
pub fn new_pipe() -> [Fd; 2] {
    let mut ends = [0; 2];
    call!(pipe(ends.as_mut_ptr())).unwrap();
    ends.map(Fd)
}

pub fn new_unix_pair() -> [Fd; 2] {
    let mut ends = [0; 2];
    call!(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.as_mut_ptr())).unwrap();
    ends.map(Fd)
}

pub fn new_file(contents: &[u8]) -> Fd {
    let file = descriptor(call!(memfd_create(c"probe".as_ptr(), 0)).unwrap());
    file.write(contents).unwrap();
    file.seek(0, SEEK_SET).unwrap();
    file
}

/// Raises the limit on open descriptors as far as it goes.
pub fn allow_many_descriptors() {
    let mut limit = rlimit { rlim_cur: 0, rlim_max: 0 };
    call!(getrlimit(RLIMIT_NOFILE, &mut limit)).unwrap();
    limit.rlim_cur = limit.rlim_max;
    call!(setrlimit(RLIMIT_NOFILE, &limit)).unwrap();
}
