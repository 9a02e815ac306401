//! Changes of credentials and namespaces.

use std::ffi::{c_char, c_int, c_ulong, c_void};

use libc::{gid_t, uid_t};
use rsrust_process::calls;

use super::{Preloaded, seccomp};

pub const UNCHANGED: uid_t = uid_t::MAX;

hooks! {
    real, next;

    fn setuid(user: uid_t) -> c_int { change_for_good(real) }
    fn seteuid(user: uid_t) -> c_int { change(real) }
    fn setreuid(user: uid_t, effective: uid_t) -> c_int { change_for_good(real) }
    fn setresuid(user: uid_t, effective: uid_t, saved: uid_t) -> c_int {
        if saved == UNCHANGED { change(real) } else { change_for_good(real) }
    }
    fn setfsuid(user: uid_t) -> c_int { change(real) }
    fn setgid(group: gid_t) -> c_int { change(real) }
    fn setegid(group: gid_t) -> c_int { change(real) }
    fn setregid(group: gid_t, effective: gid_t) -> c_int { change(real) }
    fn setresgid(group: gid_t, effective: gid_t, saved: gid_t) -> c_int { change(real) }
    fn setfsgid(group: gid_t) -> c_int { change(real) }
    fn setgroups(count: usize, groups: *const gid_t) -> c_int { change(real) }
    fn initgroups(user: *const c_char, group: gid_t) -> c_int { change(real) }
    fn capset(header: *mut c_void, data: *const c_void) -> c_int { change_for_good(real) }
    fn unshare(flags: c_int) -> c_int { change_for_good(real) }
    fn setns(fd: c_int, kind: c_int) -> c_int { change_for_good(real) }

    /// Variadic; see [`super::control`].
    fn prctl(
        option: c_int,
        second: c_ulong,
        third: c_ulong,
        fourth: c_ulong,
        fifth: c_ulong,
    ) -> c_int {
        match option {
            libc::PR_SET_SECCOMP if second == libc::SECCOMP_MODE_STRICT.into() => {
                seccomp::before_strict_mode();
                real()
            }
            libc::PR_SET_SECCOMP => {
                // SAFETY: the program's own filter.
                unsafe { seccomp::before_filter(third as _) };
                real()
            }
            libc::PR_SET_KEEPCAPS
            | libc::PR_SET_SECUREBITS
            | libc::PR_CAPBSET_DROP
            | libc::PR_CAP_AMBIENT => change(real),
            _ => real(),
        }
    }
}

pub fn change<T>(real: impl FnOnce() -> T) -> T {
    calls::change_credentials(Preloaded, false, real)
}

pub fn change_for_good<T>(real: impl FnOnce() -> T) -> T {
    calls::change_credentials(Preloaded, true, real)
}
