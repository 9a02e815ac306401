//! Go makes its own system calls, and its programs are mostly static. This crate brings those calls
//! to the library, and the library into those programs. `docs/go.md` describes the method.
//!
//! The library calls [`attach`] and [`Detour`]. The `rsrust` command calls [`recognise`], [`launcher`] and
//! [`before_main`].

mod obstacle;

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "unsupported.rs")]
#[allow(unsafe_code)]
mod arch;

use std::ffi::{c_char, c_long};

pub use arch::{Detour, attach, before_main, launcher, recognise};
pub use obstacle::{Obstacle, record, recorded};

/// The library's side. All but the last run on a thread that libc can use.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// Has the contract of libc's `syscall`.
    pub syscall: unsafe extern "C" fn(c_long, ...) -> c_long,
    /// The thread is about to start a child that shares its memory.
    pub before_vfork: fn(),
    /// That thread has made its next call. Returns false if the caller is the child.
    pub after_vfork: fn() -> bool,
    /// False if a look-up of this symbol is certain to fail.
    pub may_be_defined: fn(&std::ffi::CStr) -> bool,
    /// Makes `rt_sigaction` for SIGSEGV or SIGBUS, and returns the kernel's own result.
    pub fault_action: unsafe fn([usize; 4]) -> isize,
}

/// What an exec or a spawn is asked to start. Any pointer that libc would not read itself may be bad.
#[derive(Clone, Copy)]
pub struct Exec {
    pub name: *const c_char,
    /// A name without a slash is looked for in `PATH`.
    pub searches: bool,
    pub arguments: *const *const c_char,
    pub environment: *const *const c_char,
}
