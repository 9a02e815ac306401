//! Safe wrappers that make exactly the libc call they are named after. All the probe's unsafe is here.
//!
//! Every pointer that a wrapper passes comes from a reference that outlives the call, with that
//! reference's own length.
#![allow(unsafe_code)]

/// Calls a C function that returns -1 on failure.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::sys::checked(stringify!($function), || {
            // SAFETY: the arguments are plain values, or pointers that keep this module's rule.
            let returned = unsafe { $function($($argument),*) };
            returned as isize
        })
    };
}

mod bad_memory;
mod bypass;
mod callbacks;
mod control_flow;
mod descriptor;
mod fine_print;
mod misuse;
mod process;
mod readiness;
mod relatives;
mod resources;
mod signal;
mod socket;
mod stdio;
mod transfer;

use std::ffi::{CStr, c_char, c_int};
use std::fmt;

pub use bad_memory::*;
pub use bypass::*;
pub use callbacks::*;
pub use control_flow::*;
pub use descriptor::*;
pub use misuse::*;
pub use process::*;
pub use readiness::*;
pub use relatives::*;
pub use resources::*;
pub use signal::*;
pub use stdio::*;

/// A descriptor number. Cases close by hand, since when and how is what they test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fd(pub c_int);

/// Numbers are left out of transcripts unless a case asks for them.
impl fmt::Debug for Fd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("descriptor")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T = usize> = std::result::Result<T, Errno>;

unsafe extern "C" {
    safe fn strerrorname_np(errno: c_int) -> *const c_char;
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = strerrorname_np(self.0);
        if name.is_null() {
            return write!(f, "errno {}", self.0);
        }
        // SAFETY: glibc returned a static C string.
        f.write_str(&unsafe { CStr::from_ptr(name) }.to_string_lossy())
    }
}

pub fn replace_errno(value: c_int) -> c_int {
    // SAFETY: the location is this thread's, and lives as long as it does.
    unsafe { libc::__errno_location().replace(value) }
}

/// Also notes any successful call that changes errno, so that every case tests for it.
fn checked(name: &str, function: impl FnOnce() -> isize) -> Result {
    const UNTOUCHED: c_int = libc::EDOM;
    replace_errno(UNTOUCHED);
    let returned = function();
    let errno = Errno(replace_errno(0));
    if returned >= 0 && errno.0 != UNTOUCHED {
        crate::transcript::write(format_args!("{name} succeeded and set errno to {errno:?}"));
    }
    usize::try_from(returned).map_err(|_| errno)
}

fn descriptor(number: usize) -> Fd {
    Fd(number as c_int)
}

/// C types for which any bytes are a value.
pub trait Plain: Copy {
    fn zeroed() -> Self {
        // SAFETY: implemented only for the integers and C structs below.
        unsafe { std::mem::zeroed() }
    }
}

impl Plain for c_int {}
impl Plain for libc::fd_set {}
impl Plain for libc::linger {}
impl Plain for libc::msghdr {}
impl Plain for libc::posix_spawn_file_actions_t {}
impl Plain for libc::sigaction {}
impl Plain for libc::sigset_t {}
impl Plain for libc::stat {}
impl Plain for libc::timeval {}
