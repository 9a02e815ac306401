//! The entry from Go programs, whose system calls go round libc, and the way into static ones.

use std::ffi::c_char;

use rsrust_go::{Detour, Exec};
use rsrust_os::Descriptors;
use rsrust_os::linux::signals::{self, Action};
use rsrust_os::linux::{Linux, arch, guard, relay};

use super::process::Strings;

/// If the program is static Go, has `start` run the launcher in its place.
///
/// # Safety
/// The pointers must be those of the program's own call.
#[inline]
pub unsafe fn through_launcher<T>(
    program: Exec,
    start: impl FnOnce(*const c_char, Strings) -> T,
) -> Option<T> {
    // SAFETY: the caller's promise.
    unsafe {
        let find = || guard::uncancellable(|| Detour::find(program, relay::library()?));
        super::with_guard(|| Linux::try_making_descriptors(find))???.take(start)
    }
}

pub fn attach() {
    rsrust_go::attach(rsrust_go::Hooks {
        // The exported name leads to our hook, or to an interposer in front of it.
        syscall: libc::syscall,
        before_vfork: super::fork::before_vfork,
        after_vfork: || {
            let is_parent = !crate::state::in_borrowed_memory();
            if is_parent {
                super::fork::after_vfork();
            }
            is_parent
        },
        may_be_defined: super::next::may_be_defined,
        fault_action,
    });
}

/// Only a program whose threads libc does not know comes here, before it starts any.
///
/// # Safety
/// As rt_sigaction, and the new action must be readable.
unsafe fn fault_action([signal, new, old, size]: [usize; 4]) -> isize {
    signals::leave_masks_alone();
    // SAFETY: the caller's promise.
    unsafe {
        let real = |ours: Option<&Action>| {
            let new = ours.map_or(0, |ours| std::ptr::from_ref(ours) as usize);
            arch::syscall(libc::SYS_rt_sigaction, [signal, new, old, size, 0, 0]) as _
        };
        let new = (new as *const Action).as_ref().copied();
        super::signals::with_action(signal as _, new, old as _, real) as isize
    }
}
