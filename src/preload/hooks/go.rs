//! The entry from Go programs, whose system calls go round libc.

use rsrust_os::linux::arch;
use rsrust_os::linux::signals::{self, Action};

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
