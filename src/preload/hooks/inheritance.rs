//! Finds the connections that the program gets from another.

use std::ffi::c_int;

use libc::{POLLNVAL, msghdr, pollfd};
use rsrust_os::linux::{Linux, raw};
use rsrust_os::{Descriptors, Waits};
use rsrust_process::adoption::{self, is_connection};

use super::pin;
use super::pin::is_unseen;
use super::{control_data, with_guard, with_new_process};

/// Programs hand sockets on at low numbers, and one poll finds which of these are open.
const INHERITED: usize = 256;

pub fn at_start() {
    adopt(with_guard(|| {
        let numbers = 0..Linux::descriptor_limit().min(INHERITED as u64) as c_int;
        let mut entries: Vec<_> = numbers.map(|fd| pollfd { fd, events: 0, revents: 0 }).collect();
        let _ = Linux::poll(&mut entries, 0);
        let open = entries.iter().filter(|entry| entry.revents & POLLNVAL == 0);
        // A sandbox for a program with no sockets may kill for any socket call.
        connections(open.map(|entry| entry.fd).filter(is_socket))
    }));
}

/// # Safety
/// The kernel must have just filled in the message.
#[inline(never)]
pub unsafe fn after_receive(message: &msghdr) {
    // SAFETY: the caller's promise.
    let passed = || unsafe { control_data::passed(message) };
    if passed().next().is_some() {
        adopt(with_guard(|| connections(passed())));
    }
}

fn is_socket(fd: &c_int) -> bool {
    let status = rustix::fs::fstat(raw::borrow(*fd));
    status.is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFSOCK)
}

fn connections(numbers: impl Iterator<Item = c_int>) -> Option<Vec<c_int>> {
    Some(numbers.filter(|fd| is_connection::<Linux>(*fd)).collect())
        .filter(|it: &Vec<_>| !it.is_empty())
}

fn adopt(numbers: Option<Option<Vec<c_int>>>) {
    let Some(numbers) = numbers.flatten() else { return };
    with_new_process(|process| adoption::adopt(process, &numbers, is_unseen));
    numbers.iter().for_each(|fd| pin::if_everything(*fd));
    // Our heap is only for use inside a guard.
    with_guard(|| drop(numbers));
}
