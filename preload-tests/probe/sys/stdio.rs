//! C streams, whose reads and writes happen inside glibc, out of a preloaded library's sight.

use std::ffi::{CStr, c_char, c_int};

use libc::{FILE, fclose, fdopen, fflush, fgetc, fputs, pclose, popen};

use super::{Fd, Result};
use crate::data::Data;

unsafe extern "C" {
    fn dprintf(fd: c_int, format: *const c_char, ...) -> c_int;
    fn __dprintf_chk(fd: c_int, flag: c_int, format: *const c_char, ...) -> c_int;
}

/// An open stream: only the methods that consume it close it.
pub struct Stream(*mut FILE);

impl Stream {
    pub fn fdopen(fd: Fd, mode: &CStr) -> Self {
        // SAFETY: the mode is a C string.
        Self::opened(unsafe { fdopen(fd.0, mode.as_ptr()) })
    }

    pub fn popen(script: &CStr) -> Self {
        // SAFETY: both arguments are C strings.
        Self::opened(unsafe { popen(script.as_ptr(), c"r".as_ptr()) })
    }

    fn opened(file: *mut FILE) -> Self {
        assert!(!file.is_null());
        Self(file)
    }

    pub fn read_line(&self) -> Data {
        let bytes = std::iter::from_fn(|| call!(fgetc(self.0)).ok().map(|byte| byte as u8));
        Data(bytes.take_while(|&byte| byte != b'\n').collect())
    }

    pub fn put(&self, text: &CStr) -> Result {
        call!(fputs(text.as_ptr(), self.0))
    }

    pub fn flush(&self) -> Result {
        call!(fflush(self.0))
    }

    pub fn fclose(self) -> Result {
        call!(fclose(self.0))
    }

    pub fn pclose(self) -> Result {
        call!(pclose(self.0))
    }
}

impl Fd {
    pub fn dprintf(self, text: &CStr, number: c_int) -> Result {
        call!(dprintf(self.0, c"%s %d %.1f;".as_ptr(), text.as_ptr(), number, 0.5))
    }

    pub fn dprintf_chk(self, text: &CStr, number: c_int) -> Result {
        call!(__dprintf_chk(self.0, 1, c"%s %d %.1f;".as_ptr(), text.as_ptr(), number, 0.5))
    }
}

unsafe extern "C" {
    fn herror(text: *const libc::c_char);
    fn psignal(signal: c_int, text: *const libc::c_char);
    fn warnx(format: *const libc::c_char, ...);
}

/// Functions of libc that write to descriptor 2, by its stream or by themselves.
pub const STANDARD_ERROR_WRITERS: [fn(); 4] = [
    // SAFETY: a C string.
    || unsafe { warnx(c"warnx".as_ptr()) },
    || {
        super::replace_errno(libc::EPERM);
        // SAFETY: a C string.
        unsafe { libc::perror(c"perror".as_ptr()) }
    },
    // SAFETY: a C string.
    || unsafe { herror(c"herror".as_ptr()) },
    // SAFETY: a C string.
    || unsafe { psignal(libc::SIGINT, c"psignal".as_ptr()) },
];
