//! The C ABI: arguments, errno and re-entry. The decisions are in [`crate::sockets`].
//!
//! Every hook has libc's contract for the function of its name. That is what makes its own use of
//! its pointers sound, and the call to the real function with the same arguments.

/// Declares hooks through redhook. In a body, `real()` makes the program's call unchanged, and
/// `next` is libc's function.
macro_rules! hooks {
    (
        $real:ident, $next:ident;
        $(
            $(#[$doc:meta])*
            fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $output:ty $body:block
        )*
    ) => {
        $(
            $(#[$doc])*
            #[allow(non_snake_case, clippy::unused_unit)]
            pub mod $name {
                #[allow(unused_imports)]
                use super::*;

                redhook::hook! {
                    unsafe fn $name($($arg: $type),*) -> $output => hook {
                        #[allow(unused_variables)]
                        let $next = || NEXT.get().copied().unwrap_or_else(look_up);
                        #[allow(unused_variables)]
                        // SAFETY: the program's own arguments.
                        let $real = move || unsafe { $next()($($arg),*) };
                        $body
                    }
                }

                type Function = unsafe extern "C" fn($($type),*) -> $output;

                /// redhook's own cache needs a stack frame, which rules out reaching libc by a jump.
                static NEXT: std::sync::OnceLock<Function> = std::sync::OnceLock::new();

                #[cold]
                #[inline(never)]
                fn look_up() -> Function {
                    *NEXT.get_or_init(|| redhook::real!($name))
                }

                pub fn resolve() {
                    let name = concat!(stringify!($name), "\0");
                    // SAFETY: the name ends in a NUL.
                    if !unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) }.is_null() {
                        look_up();
                    }
                }
            }
        )*

        /// redhook's first look-up is not safe in a signal handler, so it is made at load.
        pub fn resolve() {
            $($name::resolve();)*
        }
    };
}

mod control;
mod credentials;
mod descriptors;
mod load;
mod process;
mod readiness;
mod recv;
mod send;
mod shims;
mod signals;
mod socket;
mod splice;
mod syscall;

use std::ffi::c_int;

use crate::sockets::connection::Handle;
use crate::sockets::descriptors::table;
use crate::sys::section::{self, Section};
use crate::sys::{self, Errno, Result};
use crate::{runtime, sockets};

/// Turns an outcome into what a libc function returns.
#[inline]
fn finish(section: Section, outcome: Result<usize>) -> isize {
    outcome.map_or_else(
        |errno| {
            section.fail(errno);
            -1
        },
        |value| value as isize,
    )
}

/// A call that moves data: `serve` if `fd` is a socket of ours, or else `real`.
#[inline]
fn transfer(
    fd: c_int,
    real: impl Fn() -> isize,
    serve: impl FnOnce(&Section, Handle) -> Result<usize>,
) -> isize {
    if let Some(handle) = table::socket(fd).filter(|_| runtime::is_active())
        && let Some(section) = Section::enter_or_cancel()
    {
        let outcome = serve(&section, handle);
        if outcome != Err(Errno::NOTSOCK) {
            return finish(section, outcome);
        }
        // The socket was closed where we could not see, and the number names another file now.
        sockets::descriptors::forget(fd);
        drop(section);
        real()
    } else if table::is_hidden(fd) {
        // The RDMA libraries, perhaps called under one of our locks.
        section::uncancellable(real)
    } else {
        real()
    }
}

/// Keeps a hook small enough to reach libc by a jump, which is all that files and pipes pay.
#[inline(never)]
fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Does bookkeeping around a real call, unless the caller is our own code. Leaves errno alone.
#[inline]
fn note<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _section = runtime::is_active().then(Section::enter)??;
    Some(work())
}

fn int_outcome(value: c_int) -> Result<usize> {
    sys::outcome(value as isize)
}
