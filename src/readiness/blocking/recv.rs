//! recv and its family.

use std::ffi::c_int;

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL};
use rsrust_lanes::timers::RELATIVE_PAUSE;
use rsrust_os::time::NEVER;
use rsrust_os::{Buffers, Errno, Os, Result};
use rsrust_registry::{Connection, Guard, Locked};
use rsrust_socket::{Receive, SocketId};

use super::call::{Awaited, Call, Direction, TCP_PIECE, UNKNOWN};
use super::pacing;
use crate::caller::Caller;
use crate::spin::Turn;

type Real<'a> = Option<&'a dyn Fn() -> Result<usize>>;

/// A young socket matures. `real` is used when the whole call can be left to the kernel.
/// Under MSG_TRUNC, `into` must only be [counting](Buffers::counting).
#[inline(always)]
pub fn recv<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    into: &mut Buffers<'_>,
    flags: c_int,
    real: Option<&impl Fn() -> Result<usize>>,
) -> Result<usize> {
    let mut conn = caller.registry.find_before_step(id).and_then(Locked::mature).ok_or(UNKNOWN)?;
    if conn.socket().sharing().is_behind() {
        match beside_relatives(caller, conn, into, flags)? {
            Some(claimed) => conn = claimed,
            None => return Ok(into.done()),
        }
    }
    if at_once(&mut conn, into, flags) {
        return Ok(into.done());
    }
    by_steps(
        &mut Call::holding(caller, conn, Direction::In, flags),
        into,
        flags,
        real.map(|it| it as _),
    )
}

/// Claims the connection, unless the call can be done without that.
#[inline(never)]
fn beside_relatives<'a, O: Os>(
    caller: Caller<'a, O>,
    mut conn: Guard<'a, O>,
    into: &mut Buffers<'_>,
    flags: c_int,
) -> Result<Option<Guard<'a, O>>> {
    if conn.socket().sharing().is_undisturbed_owner() && at_once(&mut conn, into, flags) {
        return Ok(None);
    }
    let place = conn.socket().reader().place();
    let mut conn = caller.registry.claim_locked(conn.begin()).ok_or(Errno::BADF)?;
    if into.done() > 0 && flags & MSG_WAITALL == 0 && conn.socket().reader().place() != place {
        conn.socket().reader().end_early();
        return Ok(None);
    }
    Ok(Some(conn))
}

/// Returns whether the call is done.
#[inline(always)]
fn at_once<O: Os>(conn: &mut Connection<O>, into: &mut Buffers<'_>, flags: c_int) -> bool {
    let (socket, members) = conn.parts();
    let found = flags & MSG_PEEK == 0 && into.left() > 0 && socket.reader().receive_at_once(into);
    if found && !members.is_empty() {
        members.after_read(socket);
    }
    found && (into.left() == 0 || flags & MSG_WAITALL == 0)
}

/// Out of line, so that its frame is not on the stack during a sleep.
#[inline(never)]
fn at_once_again<O: Os>(conn: &mut Connection<O>, into: &mut Buffers<'_>, flags: c_int) -> bool {
    at_once(conn, into, flags)
}

/// Each path is a call of its own, so that neither has the other's frame on the stack.
#[inline(always)]
pub(super) fn by_steps<O: Os>(
    call: &mut Call<'_, O>,
    into: &mut Buffers<'_>,
    flags: c_int,
    real: Real<'_>,
) -> Result<usize> {
    let outcome = loop {
        let finished = match call.socket().map(|socket| socket.has_lane()) {
            Ok(true) if into.left() > 0 => from_lane(call, into, flags),
            Ok(true) => await_bytes(call, flags),
            Ok(false) => from_tcp(call, into, flags, real),
            Err(errno) => Err(errno),
        };
        if finished != Ok(false) {
            break finished;
        }
    };
    match outcome {
        Err(errno) if into.done() == 0 => Err(errno),
        _ => Ok(into.done()),
    }
}

/// An empty receive waits like any other, and takes nothing.
#[cold]
#[inline(never)]
fn await_bytes<O: Os>(call: &mut Call<'_, O>, flags: c_int) -> Result<bool> {
    from_lane(call, &mut Buffers::counting(1), flags | MSG_PEEK)
}

/// Returns false if the lane ended before the call did.
#[inline(never)]
fn from_lane<O: Os>(call: &mut Call<'_, O>, into: &mut Buffers<'_>, flags: c_int) -> Result<bool> {
    let (mut spinner, turn) = (call.caller.spinner(), call.caller.habits.loop_turns.get());
    loop {
        let (socket, members) = call.conn()?.parts();
        socket.reader().note_loop_turn(turn, !members.is_empty());
        let blocks = flags & MSG_DONTWAIT == 0 && !socket.state().blocking().nonblocking;
        let (before, how) =
            (into.done(), if flags & MSG_PEEK == 0 { Receive::Take } else { Receive::Peek });
        members.vouch_for_peer(socket);
        let ended = socket.reader().receive(into, how, blocks);
        let seen = into.done();
        if seen == 0 && !blocks && !members.is_empty() {
            // An event loop reads until it finds nothing, and then has other work.
            socket.reader().end_streak();
        }
        members.after_read(socket);

        if into.left() == 0 || seen > 0 && (ended || !blocks || flags & MSG_WAITALL == 0) {
            return Ok(true);
        } else if ended {
            return socket.take_error().map_or(Ok(true), Err);
        }
        // A peek starts from the front each time.
        let peeked = if how == Receive::Peek { seen - before } else { 0 };
        if peeked > 0 {
            into.rewind(peeked);
        }
        if !socket.has_lane() {
            // A relative may have replaced the socket meanwhile.
            call.unlock();
            return Ok(false);
        }
        socket.waiting().before_waiting();
        let naps = socket.awaits_relative();
        if !blocks {
            let (socket, members) = call.conn()?.parts();
            if members.is_empty() && socket.prepare_for_unseen_wait(into.has_memory()) {
                continue;
            }
        }
        if naps {
            // The kernel's socket may show bytes that cannot be had yet, so no wait would sleep.
            call.unlock();
            O::nap(RELATIVE_PAUSE);
        }
        if !blocks {
            return Err(Errno::AGAIN);
        }
        call.deadline()?;
        if into.done() > before {
            spinner = call.caller.spinner();
        }
        let turn = loop {
            call.unlock();
            let turn = spinner.turn(call.caller.spin_limit());
            if turn != Turn::Again || !call.socket()?.reader().is_silent() {
                break turn;
            }
        };
        if turn == Turn::Stop {
            call.sleep(Awaited::Bytes(1 + peeked), seen == 0)
                .inspect_err(|_| into.advance(peeked))?;
        }
        let before = into.done();
        if at_once_again(call.conn()?, into, flags) {
            return Ok(true);
        } else if into.done() > before {
            spinner = call.caller.spinner();
        }
    }
}

/// Returns false if the call wants more, or a lane has come.
#[inline(never)]
fn from_tcp<O: Os>(
    call: &mut Call<'_, O>,
    into: &mut Buffers<'_>,
    flags: c_int,
    real: Real<'_>,
) -> Result<bool> {
    pacing::advance(call)?;
    let socket = call.socket()?;
    if socket.has_lane() {
        return Ok(false);
    }
    let (consumes, wants_all) =
        (flags & MSG_PEEK == 0, flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL);
    let (may_split, moved) = (wants_all && socket.promoter().may_get_lane(), into.done() > 0);
    if let Some(real) = real.filter(|_| !moved && call.is_fresh())
        && !(may_split && into.left() > TCP_PIECE && call.timeout()? == Some(NEVER))
    {
        let received = call.read_raw(consumes, real)?;
        into.advance(received);
        return Ok(true);
    }
    // In the midst of a call, a signal ends it as soon as it would wait, and a time-out runs on.
    let deadline = call.deadline()?;
    let interrupted = moved && (O::signal_is_deferred() || O::handler_ran());
    let hurry = if interrupted || deadline != NEVER { MSG_DONTWAIT } else { 0 };
    let (limit, mut asked) = (if may_split { TCP_PIECE } else { usize::MAX }, 0);
    let fd = call.lasting_fd()?;
    let received = call.read_raw(consumes, || {
        let received;
        (received, asked) = O::recv(fd, into, limit, flags | hurry);
        received
    });
    if let (Err(errno), true) = (received, moved) {
        call.socket()?.keep_error(errno);
    }
    let may_wait = hurry != 0 && !interrupted && deadline != 0;
    if received == Err(Errno::AGAIN) && may_wait {
        return call.sleep(Awaited::Bytes(1), false).map(|()| false);
    }
    let received = received?;
    into.advance(received);
    let is_cut_short = received == 0 || received < asked && !may_wait;
    Ok(is_cut_short || into.left() == 0 || !wants_all)
}
