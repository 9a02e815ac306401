//! C streams. glibc's own functions for them pass no hook, so ours take their place in its tables.

use std::ffi::{CStr, c_char, c_int, c_void};

use libc::FILE;
use rsrust_os::linux::elf::Object;
use rsrust_os::linux::stdio::{self, File, Functions};
use rsrust_os::linux::{guard, raw};
use rsrust_status::Reason;

use super::descriptors::closing;
use super::pin;
use super::{recv, send};
use crate::table;

hooks! {
    real, next;

    fn fdopen(fd: c_int, mode: *const c_char) -> *mut FILE {
        // SAFETY: the program's own string. Streams that may map their file have other tables.
        if !stdio::is_seen() || unsafe { CStr::from_ptr(mode) }.to_bytes().contains(&b'm') {
            pin::because(fd, Reason::Stdio);
        }
        real()
    }

    fn fclose(stream: *mut FILE) -> c_int {
        // SAFETY: the program is about to close this stream, so it is open.
        match unsafe { descriptor_of(stream) } {
            Some(fd) if !stdio::is_seen() => closing(fd, real),
            _ => real(),
        }
    }

    fn freopen(path: *const c_char, mode: *const c_char, stream: *mut FILE) -> *mut FILE {
        // SAFETY: as above.
        unsafe { reopen(stream, real) }
    }

    fn freopen64(path: *const c_char, mode: *const c_char, stream: *mut FILE) -> *mut FILE {
        // SAFETY: as above.
        unsafe { reopen(stream, real) }
    }
}

/// Does nothing unless `object` holds the tables.
pub fn attach(object: Object) {
    // SAFETY: each function does what glibc's does, or calls it.
    unsafe { stdio::replace(object, Functions { read, write, close }) };
}

/// # Safety
/// `stream` must be open or null.
unsafe fn descriptor_of(stream: *mut FILE) -> Option<c_int> {
    let errno = raw::errno();
    // SAFETY: the caller's promise.
    let fd = (!stream.is_null()).then(|| unsafe { libc::fileno(stream) });
    raw::set_errno(errno);
    fd.filter(|fd| *fd >= 0)
}

/// glibc will flush the stream, then put another file under its number, or else close that.
///
/// # Safety
/// `stream` must be open or null.
unsafe fn reopen(stream: *mut FILE, real: impl FnOnce() -> *mut FILE) -> *mut FILE {
    // SAFETY: the caller's promise.
    let Some(fd) = (unsafe { descriptor_of(stream) }) else { return real() };
    if table::is_tracked(fd) {
        let errno = raw::errno();
        // SAFETY: as above.
        unsafe { libc::fflush(stream) };
        raw::set_errno(errno);
    }
    closing(fd, real)
}

unsafe extern "C" fn read(file: *mut File, buffer: *mut c_void, len: isize) -> isize {
    // SAFETY: glibc's own arguments.
    unsafe {
        match stdio::glibc().filter(|_| table::socket((*file).fd).is_none()) {
            Some(glibc) => (glibc.read)(file, buffer, len),
            None => for_stream(file, |fd| recv::read::hook(fd, buffer, len as usize)),
        }
    }
}

unsafe extern "C" fn write(file: *mut File, buffer: *const c_void, len: isize) -> isize {
    // SAFETY: glibc's own arguments, and the stream is locked.
    unsafe {
        if let Some(glibc) = stdio::glibc().filter(|_| table::socket((*file).fd).is_none()) {
            return (glibc.write)(file, buffer, len);
        }
        let mut done = 0;
        while done < len {
            let (rest, left) = (buffer.byte_offset(done), (len - done) as usize);
            match for_stream(file, |fd| send::write::hook(fd, rest, left)) {
                ..0 => break,
                written => done += written,
            }
        }
        (*file).note_write(done as usize, done < len);
        done
    }
}

unsafe extern "C" fn close(file: *mut File) -> c_int {
    // SAFETY: glibc's own argument.
    unsafe { closing((*file).fd, || stdio::glibc().map_or(-1, |glibc| (glibc.close)(file))) }
}

/// # Safety
/// `file` must be open.
unsafe fn for_stream(file: *mut File, call: impl FnOnce(c_int) -> isize) -> isize {
    // SAFETY: the caller's promise.
    let (fd, is_cancellable) = unsafe { ((*file).fd, (*file).is_cancellable()) };
    if is_cancellable { call(fd) } else { guard::uncancellable(|| call(fd)) }
}
