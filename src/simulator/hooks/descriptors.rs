//! Making, changing and closing descriptors.

use std::os::fd::RawFd;

use rsrust_os::time::Nanos;
use rsrust_os::{Result, Tcp};
use rsrust_process::{connections, descriptors, hand_over};
use rsrust_status::{Reason, Role};
use rustix::net::Shutdown;

use super::Libc;
use crate::kernel::Kind;
use crate::machine::syscall;
use crate::os::Sim;

const FIRST_FREE: RawFd = 3;

fn is_unseen(fd: RawFd) -> bool {
    fd < FIRST_FREE
}

impl Libc {
    /// `fd` has just been made and connected.
    pub fn connected(self, fd: RawFd, role: Role) {
        if let Some(id) =
            self.note(|process| descriptors::add_socket(process, fd, is_unseen)).flatten()
        {
            self.note(|process| connections::connected(process, id, role));
        }
    }

    /// No hook sees this.
    pub(super) fn open(self, kind: Kind) -> RawFd {
        syscall(format_args!("open"), |kernel, process| {
            let file = kernel.create(kind);
            kernel
                .open(process, FIRST_FREE, file.for_the_program())
                .expect("the program has descriptors")
        })
    }

    pub fn dup(self, fd: RawFd) -> RawFd {
        self.note(|process| descriptors::before_dup(process, fd, None, is_unseen));
        let copy = syscall(format_args!("dup({fd})"), |kernel, process| {
            let file = kernel.file(process, fd)?;
            kernel.open(process, FIRST_FREE, file.for_the_program())
        });
        let copy = copy.expect("dup");
        self.note(|process| descriptors::after_dup(process, fd, copy, is_unseen));
        copy
    }

    pub fn close(self, fd: RawFd) {
        self.note(|process| descriptors::release(process, fd));
        syscall(format_args!("close({fd})"), |kernel, process| kernel.close(process, fd))
            .expect("close");
    }

    /// Of the sending direction.
    pub fn shutdown(self, fd: RawFd) -> Result<()> {
        self.note(|process| {
            process
                .table()
                .socket(fd)
                .inspect(|id| connections::before_shutdown(process, *id, false, true))
        });
        Sim::shutdown(fd, Shutdown::Write)
    }

    pub fn set_blocking(self, fd: RawFd, is_nonblocking: bool, timeout: Nanos) {
        let changed = syscall(format_args!("fcntl({fd}) and setsockopt"), |kernel, process| {
            let file = kernel.file(process, fd)?;
            *kernel.is_nonblocking(file) = is_nonblocking;
            let options = &mut kernel.socket(file)?.options;
            (options.receive_timeout, options.send_timeout) = (timeout, timeout);
            Result::Ok(())
        });
        changed.expect("set options");
        self.note(|process| {
            process
                .claim(process.table().socket(fd)?)
                .map(|mut conn| conn.socket().options().may_have_changed())
        });
    }

    pub fn fdopen(self, fd: RawFd) {
        self.note(|process| hand_over::descriptor(process, fd, Reason::Stdio));
    }
}
