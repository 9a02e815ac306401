//! Closes a file whose last close might wait, as a socket that is set to linger does.
//!
//! A thread with a descriptor table of its own keeps the file until we have closed it, and then
//! exits. The kernel does not linger for a thread that exits, and nobody waits for this one to finish.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use libc::{CLONE_CHILD_CLEARTID, CLONE_FS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_VM};
use rustix::thread::futex::{self, Flags};

use super::{raw, signals};

const STACK: usize = 8 << 10;
const FLAGS: c_int =
    CLONE_VM | CLONE_THREAD | CLONE_SIGHAND | CLONE_FS | CLONE_SYSVSEM | CLONE_CHILD_CLEARTID;

struct Job {
    fd: u32,
    is_open: AtomicU32,
}

pub(super) fn close_last(file: impl AsRawFd) {
    let job = Job { fd: file.as_raw_fd().cast_unsigned(), is_open: AtomicU32::new(1) };
    let (is_running, errno) = (AtomicU32::new(1), raw::errno());
    let mut stack = Box::new(MaybeUninit::<[u128; STACK / 16]>::uninit());
    let top = stack.as_mut_ptr().wrapping_add(1).cast();
    let (argument, none) = ((&raw const job).cast_mut().cast(), std::ptr::null_mut::<c_void>());
    signals::with_all_blocked(|| {
        // SAFETY: the thread makes only raw system calls, takes no signal, and has left the stack
        // and the job by the time that the kernel clears `is_running`.
        let thread =
            unsafe { libc::clone(keep, top, FLAGS, argument, none, none, is_running.as_ptr()) };
        drop(file);
        if thread > 0 {
            job.is_open.store(0, Release);
            let _ = futex::wake(&job.is_open, Flags::empty(), 1);
            await_zero(&is_running);
        }
    });
    raw::set_errno(errno);
}

extern "C" fn keep(job: *mut c_void) -> c_int {
    // SAFETY: its owner waits for this thread to let go of its memory.
    let Job { fd, is_open } = unsafe { &*job.cast::<Job>() };
    // The program's next close must be the last of its file.
    let _ = raw::close_range(0, fd.saturating_sub(1), 0);
    let _ = raw::close_range(fd.saturating_add(1), u32::MAX, 0);
    await_zero(is_open);
    0
}

fn await_zero(word: &AtomicU32) {
    while word.load(Acquire) != 0 {
        let _ = futex::wait(word, Flags::empty(), 1, None);
    }
}
