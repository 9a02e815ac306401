//! liburing makes its system calls inline, so its functions that submit are hooked instead. It may
//! come with a plug-in, so they are looked up at their first call.

use std::ffi::c_int;

use rsrust_os::linux::io_uring::LiburingRing;

use super::rings;
use crate::hooks::memory;
use crate::hooks::next::Next;
use crate::hooks::pin;

macro_rules! functions {
    ($($name:ident => $prepare:expr;)*) => {
        $(mod $name {
            use super::*;

            static NEXT: Next = Next::new(name!($name));

            trampoline!($name, |arguments| {
                let prepare: fn([usize; 4]) = $prepare;
                prepare(arguments);
                NEXT.function().unwrap_or(unsupported as *const () as usize)
            });
        })*
    };
}

functions! {
    io_uring_submit => before_submit;
    io_uring_submit_and_get_events => before_submit;
    io_uring_submit_and_wait => before_submit;
    io_uring_submit_and_wait_min_timeout => before_submit;
    io_uring_submit_and_wait_reg => before_submit;
    io_uring_submit_and_wait_timeout => before_submit;
    io_uring_wait_cqe_timeout => before_submit;
    io_uring_wait_cqes => before_submit;
    io_uring_wait_cqes_min_timeout => before_submit;
    io_uring_register_files => |[_, files, count, _]| before_files(files, count);
    io_uring_register_files_tags => |[_, files, _, count]| before_files(files, count);
    io_uring_register_files_update => |[_, _, files, count]| before_files(files, count);
    // Its count is beyond the arguments that we see.
    io_uring_register_files_update_tag => |_| pin::everything();
    // The bare system calls, for a program that fills the queue by itself.
    io_uring_enter => |[ring, count, _, flags]| rings::before_enter(ring as _, count as _, flags as _);
    io_uring_enter2 => |[ring, count, _, flags]| rings::before_enter(ring as _, count as _, flags as _);
    io_uring_register => before_register;
}

extern "C" fn unsupported() -> c_int {
    -libc::ENOSYS
}

fn before_submit([ring, ..]: [usize; 4]) {
    // SAFETY: the program's own ring, which only one thread at a time may fill.
    unsafe {
        match memory::reference(ring as *const LiburingRing).and_then(|ring| ring.pending()) {
            Some(entries) => entries.for_each(|entry| rings::before_entry(&entry)),
            None => pin::everything(),
        }
    }
}

fn before_files(files: usize, count: usize) {
    // SAFETY: the program's own array.
    unsafe { rings::before_files(files, count as u32) }
}

fn before_register([_, operation, argument, count]: [usize; 4]) {
    // SAFETY: the program's own arguments.
    unsafe { rings::before_register(operation as _, argument, count as _) }
}
