//! What each descriptor number means to us, and how that follows socket, dup and close.

pub mod hidden;
pub mod table;

use std::ops::RangeInclusive;
use std::os::fd::RawFd;

use rsrust_status::{Reason, Role};

use self::table::Entry;
use super::connection::pool;
use super::wait::epoll::Set;
use super::{process, promotion, rdma};
use crate::runtime;
use crate::sys::tcp;

/// `fd` is a new TCP socket.
pub fn add_socket(fd: RawFd) {
    forget(fd);
    let Some(handle) = pool::allocate(fd) else { return };
    if !table::insert(fd, Entry::Socket(handle)) {
        handle.with(|conn| conn.drop_descriptor(fd));
    } else if fd <= libc::STDERR_FILENO {
        handle.with(|conn| conn.pin(Reason::Stdio));
    }
}

pub fn add_listener(fd: RawFd) {
    forget(fd);
    table::insert(fd, Entry::Listener(rdma::stock::Listener::open(fd)));
}

/// `fd` came from `listener`, which may have been inherited.
pub fn add_accepted(listener: RawFd, fd: RawFd) {
    if !table::is_listener(listener) {
        let option = |name| tcp::option::<i32>(fd, libc::SOL_SOCKET, name).unwrap_or(0);
        if option(libc::SO_PROTOCOL) != libc::IPPROTO_TCP || !is_internet(option(libc::SO_DOMAIN)) {
            return forget(fd);
        }
        add_listener(listener);
    }
    add_socket(fd);
    let Some(handle) = table::socket(fd) else { return };
    if runtime::settings().has_stock_rules() {
        table::stock_listener(listener).and_then(|listener| listener.adopt(handle));
    }
    promotion::connected(handle, Role::Server);
}

pub fn is_internet(domain: i32) -> bool {
    domain == libc::AF_INET || domain == libc::AF_INET6
}

pub fn add_epoll(fd: RawFd) {
    forget(fd);
    table::insert(fd, Entry::Epoll(Set::new(fd)));
}

/// Call before `fd` is closed or replaced, while it still names its file.
pub fn release(fd: RawFd) {
    if table::is_tracked(fd) && !runtime::in_borrowed_memory() {
        forget(fd);
    }
}

pub fn release_range(range: RangeInclusive<RawFd>) {
    if !runtime::in_borrowed_memory() {
        table::tracked_in(range).into_iter().for_each(forget);
    }
}

/// `fd` no longer means what we recorded, if anything.
pub fn forget(fd: RawFd) {
    match table::remove(fd) {
        Some(Entry::Socket(handle)) => _ = handle.with(|conn| conn.drop_descriptor(fd)),
        Some(Entry::Epoll(set)) => set.drop_descriptor(fd),
        Some(Entry::Listener(_) | Entry::Hidden(_)) | None => {}
    }
}

/// Call before `source` is duplicated. `target` is the number asked for, if any.
pub fn before_dup(source: RawFd, target: Option<RawFd>) {
    if let Some(handle) = table::socket(source) {
        if target.is_some_and(|target| (0..=libc::STDERR_FILENO).contains(&target)) {
            // glibc's stdio reads and writes these numbers without passing our hooks.
            process::hand_over(handle, Reason::Stdio);
        } else if runtime::in_borrowed_memory() {
            // We cannot record the new number, and its only use is after an exec.
            process::hand_over(handle, Reason::Exec);
        }
    }
    if let Some(target) = target {
        hidden::vacate(target);
        release(target);
    }
}

pub fn after_dup(source: RawFd, target: RawFd) {
    if runtime::in_borrowed_memory() {
        return;
    }
    forget(target);
    match table::get(source) {
        Some(Entry::Socket(handle)) if table::insert(target, Entry::Socket(handle)) => {
            handle.with(|conn| conn.add_descriptor(target));
            if target <= libc::STDERR_FILENO {
                process::hand_over(handle, Reason::Stdio);
            }
        }
        Some(Entry::Socket(handle)) => process::hand_over(handle, Reason::Descriptors),
        Some(listener @ Entry::Listener(_)) => _ = table::insert(target, listener),
        Some(Entry::Epoll(set)) => {
            set.add_descriptor(target);
            table::insert(target, Entry::Epoll(set));
        }
        Some(Entry::Hidden(_)) | None => {}
    }
}

/// The program ran out of descriptors: give ours back. Returns whether trying again may help.
pub fn shed() -> bool {
    let before = hidden::count();
    if before > 0 {
        pool::each().for_each(|mut conn| conn.postpone_promotion());
        // That would reset connections with stock peers.
        if !runtime::settings().has_stock_rules() {
            rdma::stop(Reason::Descriptors);
        }
    }
    hidden::count() < before
}
