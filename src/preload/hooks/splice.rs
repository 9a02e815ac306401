//! sendfile and splice.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use libc::off_t;
use rsrust_os::linux::Linux;
use rsrust_os::linux::raw::outcome;
use rsrust_readiness::blocking::splice::{from_file, from_pipe, is_pipe_end, to_pipe};

use super::memory::is_plausible;
use super::transfer;
use crate::table;

const KNOWN_FLAGS: c_uint =
    libc::SPLICE_F_MOVE | libc::SPLICE_F_NONBLOCK | libc::SPLICE_F_MORE | libc::SPLICE_F_GIFT;

hooks! {
    real, next;

    fn sendfile(to: c_int, from: c_int, offset: *mut off_t, count: usize) -> isize {
        // SAFETY: the program's own arguments, with a count that is no larger.
        let part = |count| outcome(unsafe { next()(to, from, offset, count) });
        if table::socket(from).is_some() && offset.is_null() && is_pipe_end::<Linux>(to, false) {
            return transfer(from, real, |caller, id| {
                to_pipe(caller, id, to, count, false, &part)
            });
        }
        if !offset.is_null() && !is_plausible(offset) {
            return real();
        }
        // SAFETY: the program's own offset, which the real call writes too.
        let offset = unsafe { offset.cast::<Cell<off_t>>().as_ref() };
        transfer(to, real, |caller, id| {
            from_file(caller, id, from, offset, count, &part)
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
        if !from_at.is_null() || !to_at.is_null() || flags & !KNOWN_FLAGS != 0 {
            real()
        } else if table::socket(from).is_some() && is_pipe_end::<Linux>(to, false) {
            transfer(from, real, |caller, id| {
                to_pipe(caller, id, to, len, hurry, &part)
            })
        } else if table::socket(to).is_some() && is_pipe_end::<Linux>(from, true) {
            transfer(to, real, |caller, id| {
                from_pipe(caller, id, from, len, hurry, &part)
            })
        } else {
            real()
        }
    }
}
