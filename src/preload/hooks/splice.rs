//! sendfile and splice.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use libc::off_t;

use super::memory::is_plausible;
use super::transfer;
use crate::sockets::descriptors::table;
use crate::sockets::io::splice as logic;
use crate::sys::outcome;

hooks! {
    real, next;

    fn sendfile(to: c_int, from: c_int, offset: *mut off_t, count: usize) -> isize {
        // SAFETY: the program's own arguments, with a count that is no larger.
        let part = |count| outcome(unsafe { next()(to, from, offset, count) });
        if table::socket(from).is_some() && offset.is_null() && logic::is_pipe(to) {
            return transfer(from, real, |section, handle| {
                logic::to_pipe(section, handle, to, count, false, &part)
            });
        }
        if !offset.is_null() && !is_plausible(offset) {
            return real();
        }
        // SAFETY: the program's own offset, which the real call writes too.
        let offset = unsafe { offset.cast::<Cell<off_t>>().as_ref() };
        transfer(to, real, |section, handle| {
            logic::from_file(section, handle, from, offset, count, &part)
        })
    }

    fn sendfile64(to: c_int, from: c_int, offset: *mut off_t, count: usize) -> isize {
        // SAFETY: the same function by another name.
        unsafe { sendfile::hook(to, from, offset, count) }
    }

    fn splice(
        from: c_int,
        from_at: *mut off_t,
        to: c_int,
        to_at: *mut off_t,
        len: usize,
        flags: c_uint,
    ) -> isize {
        // SAFETY: the program's own arguments, with a length that is no larger.
        let part = |len| outcome(unsafe { next()(from, from_at, to, to_at, len, flags) });
        let hurry = flags & libc::SPLICE_F_NONBLOCK != 0;
        // Anything else on a socket is an error, which the kernel names.
        if !from_at.is_null() || !to_at.is_null() {
            real()
        } else if table::socket(from).is_some() && logic::is_pipe(to) {
            transfer(from, real, |section, handle| {
                logic::to_pipe(section, handle, to, len, hurry, &part)
            })
        } else if table::socket(to).is_some() && logic::is_pipe(from) {
            transfer(to, real, |section, handle| {
                logic::from_pipe(section, handle, from, len, hurry, &part)
            })
        } else {
            real()
        }
    }
}
