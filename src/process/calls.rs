//! The order of our steps round each of the program's calls that has more than one. The preloaded
//! library and the simulator both go through these, so what the one tests is what the other does.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;

use rsrust_os::{Os, Queue, Result, Tcp};
use rsrust_socket::{Decision, Socket, SocketId, decide};
use rsrust_status::Reason;

use crate::descriptors::{self, IsUnseen};
use crate::{Process, connections, exec, hand_over, options, privileges};

/// The way into the library. The program's own calls are made outside it.
pub trait Library: Copy {
    type Os: Os;

    /// Does bookkeeping. `None` if there is no state, or the caller is our own code.
    fn with<T>(self, work: impl FnOnce(&Process<Self::Os>) -> T) -> Option<T>;
    /// These two take no lock, and need not enter the library.
    fn socket(self, fd: RawFd) -> Option<SocketId>;
    fn mature_socket(self, fd: RawFd) -> Option<SocketId>;
}

/// `real` returns only if it fails.
pub fn exec<T>(library: impl Library, real: impl FnOnce() -> T) -> T {
    library.with(exec::before_exec);
    let failure = real();
    library.with(exec::after_failed_exec);
    failure
}

pub fn spawn<T>(library: impl Library, real: impl FnOnce() -> T) -> T {
    // A cancellation or a long jump leaves the sockets lent, which is safe.
    let lent = ManuallyDrop::new(library.with(exec::before_spawn));
    let result = real();
    library.with(|process| ManuallyDrop::into_inner(lent).map(|it| exec::after_spawn(process, it)));
    result
}

/// A change of credentials or namespaces. After one that is `for_good`, the process may have less
/// privilege than its relatives, and no way back.
pub fn change_credentials<T>(library: impl Library, for_good: bool, real: impl FnOnce() -> T) -> T {
    library.with(privileges::before_change);
    if for_good {
        library.with(privileges::before_loss);
    }
    let result = real();
    library.with(connections::serve_rsocket_again);
    result
}

/// `target` is the number asked for, if any. `real` returns the copy, or a negative number.
pub fn duplicate(
    library: impl Library,
    (source, target): (RawFd, Option<RawFd>),
    is_unseen: IsUnseen,
    real: impl FnOnce() -> RawFd,
) -> RawFd {
    library.with(|process| descriptors::before_dup(process, source, target, is_unseen));
    let copy = real();
    if copy >= 0 {
        library.with(|process| descriptors::after_dup(process, source, copy, is_unseen));
    }
    copy
}

/// setsockopt. `value` gives its first int, if it has one.
#[inline]
pub fn set_option(
    library: impl Library,
    fd: RawFd,
    (level, name): (c_int, c_int),
    value: impl FnOnce() -> Option<c_int>,
    real: impl Fn() -> Result<usize>,
) -> Result<usize> {
    let Some(id) = library.socket(fd) else { return real() };
    match decide(level, name) {
        Decision::Irrelevant => return real(),
        // A lane that came meanwhile may have saved the old value, so then it is set again.
        Decision::Served if library.mature_socket(fd).is_none() => match real() {
            Ok(_) if library.mature_socket(fd).is_some() => {}
            outcome => return outcome,
        },
        _ => {}
    }
    let value = value();
    library
        .with(|process| options::set(process, id, (level, name), value, &real))
        .flatten()
        .unwrap_or_else(real)
}

/// getsockopt. Also returns the ints, and their count, that must replace the kernel's answer.
#[inline]
pub fn get_option<T>(
    library: impl Library,
    fd: RawFd,
    (level, name): (c_int, c_int),
    real: impl FnOnce() -> T,
) -> (T, Option<([c_int; 2], usize)>) {
    let own = || {
        let id = library.mature_socket(fd)?;
        library.with(|process| options::get(process, id, (level, name)))?
    };
    let (before, result) = (own(), real());
    // A socket that was young may have got a lane meanwhile, whose value the kernel has shown.
    (result, before.or_else(own).flatten())
}

/// FIONREAD, where the kernel's answer is not the whole of it.
pub fn unread<L: Library>(library: L, fd: RawFd) -> Option<usize> {
    let id = library.mature_socket(fd)?;
    library.with(|process| {
        let count =
            |socket: &mut Socket<L::Os>| socket.has_lane().then(|| socket.reader().unread());
        let (first, is_overtaken) = process
            .with_claimed(id, |socket| (count(socket), socket.sharing().has_unmet_relay()))?;
        if !is_overtaken {
            return first;
        }
        // A relative has taken the bytes meanwhile, and will put them in the stand-in.
        process.with_claimed(id, |socket| {
            count(socket).or_else(|| L::Os::queued(socket.fd(), Queue::Unread).ok())
        })?
    })?
}

/// A change of the socket's file status flags. With `signals` it asks for SIGIO, which only the kernel
/// can send.
pub fn set_flags<T>(
    library: impl Library,
    fd: RawFd,
    signals: bool,
    real: impl FnOnce() -> T,
) -> T {
    if let Some(id) = library.mature_socket(fd).filter(|_| signals) {
        library.with(|process| hand_over::for_now(process, id, Reason::Unsupported));
    }
    let result = real();
    if let Some(id) = library.mature_socket(fd) {
        library.with(|process| options::flags_were_set(process, id, signals));
    }
    result
}
