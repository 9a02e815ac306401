//! Short-lived processes of our own, of which the program hears nothing.

use std::ffi::{c_int, c_void};

use super::raw::{self, syscall};
use crate::{Errno, Result};

/// Runs `work` in a grandchild, so that the program has no new child, and gets no SIGCHLD. No fork
/// handlers run, so `work` must not allocate. If it `borrows` our memory, it must exec or return.
pub(super) fn detach(borrows: bool, work: &mut dyn FnMut()) -> Result<()> {
    // The grandchild's stack is within the child's.
    let child = clone::<{ 64 << 10 }>(borrows, 0, &mut || {
        exit(
            clone::<{ 16 << 10 }>(borrows, libc::SIGCHLD, work)
                .map_or_else(Errno::raw_os_error, |_| 0),
        )
    })?;
    reap(child)
}

/// Runs `work` in a child that has our memory and descriptors, and these new `namespaces`. It must
/// not allocate. Call with all signals blocked.
pub(super) fn run_in(namespaces: c_int, work: &mut dyn FnMut()) -> Result<()> {
    reap(clone::<{ 16 << 10 }>(true, libc::CLONE_FILES | namespaces, work)?)
}

fn reap(child: usize) -> Result<()> {
    let mut status = 0;
    let args = [child, &raw mut status as usize, libc::__WALL as usize];
    // SAFETY: `status` is valid for the write.
    while unsafe { syscall(libc::SYS_wait4, args) } == Err(Errno::INTR) {}
    match libc::WEXITSTATUS(status) {
        0 => Ok(()),
        errno => Err(Errno::from_raw_os_error(errno)),
    }
}

#[inline(never)]
fn clone<const STACK: usize>(
    borrows: bool,
    flags: c_int,
    mut work: &mut dyn FnMut(),
) -> Result<usize> {
    extern "C" fn run(work: *mut c_void) -> c_int {
        // SAFETY: the closure below. Its owner waits, or we have a copy of it.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        exit(0)
    }
    let argument = (&raw mut work).cast();
    if !borrows {
        // SAFETY: without CLONE_VM this is a fork, and the copy never returns from here.
        let child = unsafe { syscall(libc::SYS_clone, [flags as usize]) };
        return child.inspect(|child| _ = (*child == 0).then(|| run(argument)));
    }
    let mut stack = std::mem::MaybeUninit::<[u8; STACK]>::uninit();
    let top = stack.as_mut_ptr().wrapping_add(1).map_addr(|at| at & !15);
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK;
    // SAFETY: we are suspended for as long as the child uses the stack and the closure.
    raw::outcome(unsafe { libc::clone(run, top.cast(), flags, argument) } as isize)
}

pub(super) fn exit(status: i32) -> ! {
    loop {
        // A filter may refuse the first.
        for number in [libc::SYS_exit_group, libc::SYS_exit] {
            // SAFETY: no memory is passed.
            let _ = unsafe { syscall(number, [status as usize]) };
        }
    }
}
