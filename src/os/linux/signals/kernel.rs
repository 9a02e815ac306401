//! The kernel's signal calls. A set is one word here, as it is there.

use std::ffi::c_int;

use libc::{sighandler_t, siginfo_t, stack_t, ucontext_t};

use crate::linux::raw::{self, syscall};

pub const LAST_SIGNAL: c_int = 64;
/// The size of the kernel's signal set.
pub const SET_SIZE: usize = 8;
pub const SA_RESTORER: c_int = 0x0400_0000;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Action {
    pub handler: sighandler_t,
    pub flags: u64,
    pub restorer: usize,
    pub mask: u64,
}

impl Action {
    /// As far as it concerns us. libc brings its own restorer.
    pub fn through_libc(handler: sighandler_t, flags: c_int) -> Self {
        Self { handler, flags: flags.cast_unsigned().into(), restorer: usize::MAX, mask: 0 }
    }

    pub(super) fn of(signal: c_int) -> Self {
        let mut action = Self::default();
        let args = [signal as usize, 0, &raw mut action as usize, SET_SIZE];
        // SAFETY: `action` has the kernel's layout.
        let _ = unsafe { syscall(libc::SYS_rt_sigaction, args) };
        action
    }

    /// Returns the action that it replaces.
    pub(super) fn install(&self, signal: c_int) -> Self {
        let (new, mut old) = (std::ptr::from_ref(self), Self::default());
        let args = [signal as usize, new as usize, &raw mut old as usize, SET_SIZE];
        // SAFETY: as above.
        let _ = unsafe { syscall(libc::SYS_rt_sigaction, args) };
        old
    }

    pub(super) fn set(&mut self, flag: c_int, on: bool) {
        let flag = u64::from(flag.cast_unsigned());
        self.flags = if on { self.flags | flag } else { self.flags & !flag };
    }

    pub(super) fn has(&self, flag: c_int) -> bool {
        self.flags & u64::from(flag.cast_unsigned()) != 0
    }
}

pub const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Returns the mask as it was.
pub fn change_mask(how: c_int, signals: u64) -> u64 {
    let mut old = 0;
    let args = [how as usize, &raw const signals as usize, &raw mut old as usize, SET_SIZE];
    // SAFETY: both sets have the kernel's size.
    let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, args) };
    old
}

/// The mask that the return from a handler restores.
///
/// # Safety
/// `context` must be valid.
pub unsafe fn mask_in(context: *mut ucontext_t) -> *mut u64 {
    // SAFETY: the caller's promise. libc's set begins with the kernel's.
    unsafe { (&raw mut (*context).uc_sigmask).cast() }
}

pub fn alternate_stack() -> stack_t {
    let mut stack = stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: `stack` is valid for the write.
    let _ = unsafe { syscall(libc::SYS_sigaltstack, [0, &raw mut stack as usize]) };
    stack
}

/// Sends `signal` to this thread, with the record that it first came with, if any.
pub fn send_to_self(signal: c_int, info: Option<*mut siginfo_t>) {
    let (process, thread) = (raw::process_id(), raw::thread_id());
    let call = if info.is_some() { libc::SYS_rt_tgsigqueueinfo } else { libc::SYS_tgkill };
    let info = info.map_or(0, |info| info as usize);
    // SAFETY: the kernel only reads the record, and a thread may send any record to itself.
    let _ = unsafe { syscall(call, [process as usize, thread as usize, signal as usize, info]) };
}
