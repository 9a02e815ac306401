//! glibc's Sun RPC, which reads and writes the sockets that it is given. libtirpc has functions of
//! the same names, and goes through the hooks.

use std::ffi::{CStr, c_int};

use crate::hooks::pin;
use crate::hooks::{memory, next};

macro_rules! transports {
    ($($name:ident => $socket:expr;)*) => {
        $(mod $name {
            use super::*;

            trampoline!($name, |arguments| choose_library(name!($name), $socket, arguments));
        })*
    };
}

transports! {
    // SAFETY: the program's own descriptor.
    clnttcp_create => |[.., fd]| unsafe { memory::read(fd as *const c_int) };
    svcfd_create => |[fd, ..]| Some(fd as c_int);
}

/// glibc keeps its own for old programs only, so any other library's is the one meant.
fn choose_library(
    name: &CStr,
    socket: fn([usize; 4]) -> Option<c_int>,
    arguments: [usize; 4],
) -> usize {
    let other =
        next::later(|object| object.address_of(name).filter(|_| !next::is_glibc(object.path)));
    other.unwrap_or_else(|| {
        socket(arguments).into_iter().for_each(pin::unseen);
        next::later(|object| object.address_of(name)).unwrap_or(next::no_function())
    })
}
