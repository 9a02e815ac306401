//! What the launcher leaves in a static program for the library and for its own second half.

use std::ffi::{CStr, c_char};

use super::sys;

/// The launcher's `argv[0]`. Its other arguments are the library's entry in `LD_PRELOAD`, a
/// descriptor of the program's file or [`QUIETLY`] or nothing, the program's path, and its `argv`.
pub const LAUNCHER: &CStr = c"rsrust-go-launcher";
/// Nobody has asked for warnings. The same goes for a descriptor.
pub const QUIETLY: &CStr = c"-";

/// The key of a [`Handover`]'s address in the auxiliary vector. A new layout takes a new key.
pub const KEY: u64 = u64::from_be_bytes(*b"rsrust\0\x01");

/// Addresses are the program's.
#[repr(C)]
pub struct Handover {
    /// The registers with which the kernel would have started the program.
    pub stack: usize,
    pub entry: usize,
    /// The program's headers, and how far from their addresses it was loaded.
    pub headers: usize,
    pub header_count: usize,
    pub bias: usize,
    /// A child, which the program must not find.
    pub tracer: usize,
    /// C strings: the path that the program was started by, the `rsrust` command, and the library.
    pub path: usize,
    pub command: usize,
    pub preload: usize,
}

impl Handover {
    pub fn find() -> Option<&'static Self> {
        // SAFETY: only the launcher uses this key, and its memory is never freed.
        unsafe { (sys::auxiliary(KEY) as *const Self).as_ref() }
    }

    /// The path, the command and the library.
    pub fn strings(&'static self) -> [&'static CStr; 3] {
        // SAFETY: the only value that lasts so long is the launcher's, whose strings lie beside it.
        [self.path, self.command, self.preload]
            .map(|at| unsafe { CStr::from_ptr(at as *const c_char) })
    }

    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the fields are all words, so there is no padding.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}
