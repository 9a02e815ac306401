//! Making, closing and handing over descriptors.

use std::os::fd::RawFd;

use rsrust_process::{calls, descriptors, hand_over};
use rsrust_status::Reason;

use super::Libc;
use crate::kernel::Kind;
use crate::machine::syscall;

pub(super) const FIRST_FREE: RawFd = 3;

pub(super) fn is_unseen(fd: RawFd) -> bool {
    fd < FIRST_FREE
}

impl Libc {
    /// No hook sees this.
    pub fn open(self, kind: Kind) -> RawFd {
        syscall(format_args!("open"), |kernel, process| {
            let file = kernel.create(kind);
            kernel.open(process, FIRST_FREE, file.for_the_program()).expect("a descriptor")
        })
    }

    pub fn dup(self, fd: RawFd) -> RawFd {
        calls::duplicate(self, (fd, None), is_unseen, || {
            let copy = syscall(format_args!("dup({fd})"), |kernel, process| {
                let file = kernel.file(process, fd)?;
                kernel.open(process, FIRST_FREE, file.for_the_program())
            });
            copy.expect("dup")
        })
    }

    /// By close_range if the number is odd.
    pub fn close(self, fd: RawFd) {
        self.note(|process| match fd % 2 {
            0 => descriptors::release(process, fd),
            _ => descriptors::release_range(process, fd..=fd),
        });
        syscall(format_args!("close({fd})"), |kernel, process| kernel.close(process, fd))
            .expect("close");
    }

    pub fn set_close_on_exec(self, fd: RawFd, on: bool) {
        let _ = syscall(format_args!("fcntl({fd}, F_SETFD, {on})"), |kernel, process| {
            kernel.descriptor(process, fd).map(|descriptor| descriptor.closes_on_exec = on)
        });
    }

    pub fn fdopen(self, fd: RawFd) {
        self.note(|process| hand_over::descriptor(process, fd, Reason::Stdio));
    }

    /// As before a send that only the kernel can make.
    pub fn pin_sends(self, fd: RawFd) {
        self.note(|process| {
            let pin = |id: &_| hand_over::sends(process, *id, Reason::Unsupported);
            process.table().socket(fd).inspect(pin)
        });
    }

    /// As when a call of the program's has failed with EMFILE.
    pub fn shed(self) {
        self.note(descriptors::shed);
    }
}
