//! mlockall, which would charge the program for memory that we only keep in case of need.

use std::ffi::c_int;

use rsrust_os::linux::locking;

use super::with_guard;

hooks! {
    real, next;

    fn mlockall(flags: c_int) -> c_int {
        let result = real();
        if result == 0 {
            with_guard(locking::follow_mlockall);
        }
        result
    }
}
