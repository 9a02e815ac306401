//! Socket options, and the status flags of a socket.

use std::ffi::c_int;

use rsrust_os::{Errno, Os, Result};
use rsrust_socket::{Decision, Socket, SocketId, TCP_ULP, TLS, decide};
use rsrust_status::Reason;

use crate::{Process, hand_over};

/// The answer to a getsockopt, where it is not the kernel's: the ints, and their count.
pub fn get<O: Os>(
    process: &Process<O>,
    id: SocketId,
    option: (c_int, c_int),
) -> Option<Option<([c_int; 2], usize)>> {
    let ask = |socket: &mut Socket<O>| socket.options().get(option.0, option.1);
    let (answer, is_overtaken) =
        process.with_socket(id, |socket| (ask(socket), socket.sharing().has_unmet_relay()))?;
    // A relay puts its own linger on the real socket. The program's is on the stand-in.
    if is_overtaken && option == (libc::SOL_SOCKET, libc::SO_LINGER) {
        return process.with_claimed(id, ask);
    }
    Some(answer)
}

/// A setsockopt whose first int is `value`, if it has one. `real` makes the program's call, unless
/// this returns `None`.
pub fn set<O: Os>(
    process: &Process<O>,
    id: SocketId,
    (level, name): (c_int, c_int),
    value: Option<c_int>,
    real: impl FnOnce() -> Result<usize>,
) -> Option<Result<usize>> {
    let decision = decide(level, name);
    if matches!(decision, Decision::NeedsWholeStream { off } if value.is_some() && value != off) {
        make_way(process, id, level, name);
    }
    let outcome = process.with_claimed(id, |socket| {
        socket.options().set((level, name), value, real).inspect(|_| socket.promoter().recheck())
    })?;
    if outcome.is_ok() && decision == Decision::Unknown {
        hand_over::socket(process, id, Reason::Unsupported);
    }
    Some(outcome)
}

/// Gives the kernel the whole stream, unless it does not know the option.
fn make_way<O: Os>(process: &Process<O>, id: SocketId, level: c_int, name: c_int) {
    let answer = process.with_socket(id, |socket| O::option::<1>(socket.fd(), level, name));
    if matches!(answer, Some(Err(Errno::NOPROTOOPT | Errno::OPNOTSUPP))) {
        return;
    }
    hand_over::for_now(process, id, Reason::Unsupported);
    process.with_socket(id, |socket| {
        if level == libc::SOL_TLS && socket.lending().is_relayed() {
            O::set_option(socket.fd(), libc::IPPROTO_TCP, TCP_ULP, [TLS]);
        }
    });
}

/// The program has set the file's status flags. With `signals`, it has asked for SIGIO.
pub fn flags_were_set<O: Os>(process: &Process<O>, id: SocketId, signals: bool) {
    process.with_claimed(id, |socket| {
        socket.options().flags_were_set(signals);
        socket.waiting().invite();
        socket.promoter().recheck();
    });
}
