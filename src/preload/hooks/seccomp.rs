//! Seccomp filters that the program installs. One that forbids a call of ours costs it its lanes.

use libc::{
    SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_LOG, sock_fprog,
};
use rsrust_status::Reason;
use rsrust_syscalls::filter::{self, ORDINARY};
use rsrust_syscalls::{Call, FAMILIES, family_may_fail};

use super::memory;
use super::pin;

pub fn before_strict_mode() {
    pin::for_good(Reason::Seccomp);
}

/// # Safety
/// `program` must be what seccomp needs. Libraries pass null to probe for support.
pub unsafe fn before_filter(program: *const sock_fprog) {
    // SAFETY: the caller's promise.
    let steps = unsafe {
        let Some(program) =
            memory::read(program).filter(|it| memory::is_readable(it.filter, it.len.into()))
        else {
            return;
        };
        std::slice::from_raw_parts(program.filter, program.len.into())
    };
    let is_harmless =
        |number, first, others, may_fail| match filter::run(steps, number, first, others)
            .map(|result| result & SECCOMP_RET_ACTION_FULL)
        {
            Some(SECCOMP_RET_ALLOW | SECCOMP_RET_LOG) => true,
            action => may_fail && action == Some(SECCOMP_RET_ERRNO),
        };
    let passes = |call: &Call| {
        let first =
            if call.number == libc::SYS_socketpair { libc::AF_UNIX as u32 } else { ORDINARY };
        is_harmless(call.number, first, ORDINARY, call.may_fail())
            && (!call.moves_bytes() || is_harmless(call.number, first, u32::MAX, false))
    };
    let has_folder = crate::state::settings().rendezvous.is_some();
    let mut calls =
        rsrust_syscalls::needed(has_folder, true).filter(|call| call.number != libc::SYS_socket);
    if !calls.all(passes)
        || !FAMILIES.iter().all(|(_, family)| {
            is_harmless(libc::SYS_socket, *family as u32, ORDINARY, family_may_fail(*family))
        })
    {
        pin::for_good(Reason::Seccomp);
    } else {
        super::with_process(rsrust_process::privileges::before_loss);
    }
}
