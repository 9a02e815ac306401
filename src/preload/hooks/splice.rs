//! sendfile and splice.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;

use libc::off_t;
use rsrust_os::linux::raw::outcome;
use rsrust_os::linux::splicing::cuts_counts_down;
use rsrust_readiness::blocking;
use rsrust_readiness::blocking::splice::{Splice, from_pipe, may_move, to_pipe};

use super::memory::is_plausible;
use super::transfer;
use crate::{state, table};

const KNOWN_FLAGS: c_uint =
    libc::SPLICE_F_MOVE | libc::SPLICE_F_NONBLOCK | libc::SPLICE_F_MORE | libc::SPLICE_F_GIFT;
const LONGEST: usize = isize::MAX as usize;

hooks! {
    real, next;

    fn sendfile(to: c_int, from: c_int, offset: *mut off_t, count: usize) -> isize {
        let part = |to, from, offset: Option<&Cell<off_t>>, count| {
            // SAFETY: the offset is the program's own, or one of ours.
            outcome(unsafe { next()(to, from, offset.map_or(null_mut(), Cell::as_ptr), count) })
        };
        let fills_pipe = || state::process().is_some_and(|process| may_move(process, to, false, count));
        if table::socket(from).is_some() && offset.is_null() && fills_pipe() {
            let asked = Splice { socket: from, pipe: to, len: count, hurry: false };
            return transfer(from, real, |caller, id| {
                to_pipe(caller, id, asked, &|it| part(it.pipe, it.socket, None, it.len))
            });
        }
        if from < 0 || !offset.is_null() && !is_plausible(offset) {
            return real();
        }
        // SAFETY: the program's own offset, which is used only after the kernel has accepted it.
        let offset = unsafe { offset.cast::<Cell<off_t>>().as_ref() };
        transfer(to, real, |caller, id| {
            blocking::sendfile(caller, id, from, offset, count, &part)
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
        let part = |from, to, Splice { len, hurry, .. }| {
            let flags = if hurry { flags | libc::SPLICE_F_NONBLOCK } else { flags };
            // SAFETY: no memory is passed.
            outcome(unsafe { next()(from, null_mut(), to, null_mut(), len, flags) })
        };
        let hurry = flags & libc::SPLICE_F_NONBLOCK != 0;
        // Anything else on a socket is an error, which the kernel names.
        let has_offset = !from_at.is_null() || !to_at.is_null();
        if has_offset || flags & !KNOWN_FLAGS != 0 || from.min(to) < 0 || len == 0 {
            real()
        } else if table::socket(from).is_some() {
            transfer(from, real, |caller, id| {
                let len = if len > LONGEST && cuts_counts_down() { LONGEST } else { len };
                let asked = Splice { socket: from, pipe: to, len, hurry };
                to_pipe(caller, id, asked, &|it| part(it.socket, it.pipe, it))
            })
        } else if table::socket(to).is_some() && len <= LONGEST {
            let asked = Splice { socket: to, pipe: from, len, hurry };
            transfer(to, real, |caller, id| {
                from_pipe(caller, id, asked, &|it| part(it.pipe, it.socket, it))
            })
        } else {
            real()
        }
    }
}
