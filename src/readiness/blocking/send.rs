//! send and its family.

use std::ffi::c_int;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL};
use rsrust_lanes::WHOLE;
use rsrust_lanes::timers::RELATIVE_PAUSE;
use rsrust_os::time::NEVER;
use rsrust_os::{Buffers, Errno, Os, Result};
use rsrust_registry::{Connection, Locked};
use rsrust_socket::{Sent, SocketId};

use super::call::{Awaited, Call, Direction, TCP_PIECE, UNKNOWN};
use super::pacing;
use crate::caller::Caller;
use crate::spin::Turn;

type Real<'a> = Option<&'a dyn Fn() -> Result<usize>>;

/// A young socket matures. `real` is used when the whole call can be left to the kernel.
#[inline(always)]
pub fn send<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    from: &mut Buffers<'_>,
    flags: c_int,
    real: Option<&impl Fn() -> Result<usize>>,
) -> Result<usize> {
    let mut conn = caller.registry.find_before_step(id).and_then(Locked::mature).ok_or(UNKNOWN)?;
    if conn.socket().sharing().is_behind() {
        if conn.socket().sharing().is_undisturbed_owner() && at_once(&mut conn, from) {
            return Ok(from.done());
        }
        conn = caller.registry.claim_locked(conn.begin()).ok_or(Errno::BADF)?;
    }
    let first = first_step(&mut conn, from);
    if first == Some(Sent::All) {
        if conn.socket().writer().weigh_wake_bytes() {
            pacing::let_reader_run_dry(Call::holding(caller, conn, Direction::Out, flags));
        }
        return Ok(from.done());
    }
    finish(
        &mut Call::holding(caller, conn, Direction::Out, flags),
        first,
        from,
        flags,
        real.map(|it| it as _),
    )
}

/// Sends bytes that a call has read from its pipe or file.
pub(super) fn send_in<O: Os>(
    call: &mut Call<'_, O>,
    bytes: &mut [u8],
    flags: c_int,
) -> Result<usize> {
    Buffers::over(bytes, |from| {
        let first = first_step(call.conn()?, from);
        finish(call, first, from, flags, None)
    })
}

/// How many of `len` bytes one real call should be given.
pub(super) fn tcp_piece<O: Os>(call: &mut Call<'_, O>, len: usize) -> usize {
    let may_split = len > TCP_PIECE && call.socket().is_ok_and(|it| it.promoter().may_get_lane());
    if may_split && call.timeout() == Ok(Some(NEVER)) { TCP_PIECE } else { len }
}

/// Returns whether the call is done.
#[inline(never)]
fn at_once<O: Os>(conn: &mut Connection<O>, from: &mut Buffers<'_>) -> bool {
    let (socket, members) = conn.parts();
    socket.reader().end_streak();
    members.vouch_for_peer(socket);
    from.left() > 0 && socket.writer().send_at_once(from)
}

#[inline(always)]
fn first_step<O: Os>(conn: &mut Connection<O>, from: &mut Buffers<'_>) -> Option<Sent> {
    let (socket, members) = conn.parts();
    socket.reader().end_streak();
    if socket.has_lane() && from.left() > 0 {
        members.vouch_for_peer(socket);
        Some(socket.writer().send(from))
    } else {
        None
    }
}

#[inline(never)]
fn finish<O: Os>(
    call: &mut Call<'_, O>,
    first: Option<Sent>,
    from: &mut Buffers<'_>,
    flags: c_int,
    real: Real<'_>,
) -> Result<usize> {
    match drain(call, first, from, flags, real) {
        Err(errno) if from.done() == 0 => Err(errno),
        _ => Ok(from.done()),
    }
}

/// `tried` is the outcome of a step on the lane that has just been taken.
#[inline(always)]
fn drain<O: Os>(
    call: &mut Call<'_, O>,
    mut tried: Option<Sent>,
    from: &mut Buffers<'_>,
    flags: c_int,
    real: Real<'_>,
) -> Result<()> {
    let (mut spinner, mut done) = (call.caller.spinner(), from.done());
    loop {
        if tried.is_none() && !call.socket()?.has_lane() {
            pacing::advance(call)?;
        }
        let (socket, members) = call.conn()?.parts();
        let sent = match tried.take() {
            Some(sent) => sent,
            // An empty send only reports the socket's state.
            None if socket.has_lane() && from.left() > 0 => socket.writer().send_rest(from),
            None => Sent::UseTcp,
        };
        if sent == Sent::All {
            return Ok(());
        } else if socket.state().has_error() {
            return if from.done() == 0 { socket.take_error().map_or(Ok(()), Err) } else { Ok(()) };
        } else if sent == Sent::UseTcp {
            let (is_whole, mut writer) = (from.left() <= WHOLE, socket.writer());
            if from.left() > 0 && writer.is_wanted_for_proof() && writer.send_for_proof(from, flags)
            {
                // Only a full socket cuts a whole send short. Going on would let other writers in.
                if from.left() == 0 || is_whole && call.timeout()?.is_none() {
                    return Ok(());
                }
            } else if !socket.state().has_error() {
                let waited = from.left() > 0 && pacing::let_reader_catch_up(call)?;
                if !waited && to_tcp(call, from, flags, real)? {
                    return Ok(());
                }
            }
        } else if flags & MSG_DONTWAIT != 0 || socket.state().blocking().nonblocking {
            members.after_short_send(socket);
            return Err(Errno::AGAIN);
        } else {
            socket.writer().note_lane_full();
            call.deadline()?;
            if std::mem::replace(&mut done, from.done()) < from.done() {
                spinner = call.caller.spinner();
            }
            // The kernel's socket may show a hang-up meanwhile, so that no wait would sleep.
            let naps = call.socket()?.awaits_relative();
            call.unlock();
            if naps {
                O::nap(RELATIVE_PAUSE);
            }
            if spinner.turn(call.caller.spin_limit()) == Turn::Stop {
                call.sleep(Awaited::LaneRoom, from.done() == 0)?;
            }
        }
    }
}

/// Returns false if there is more to send. The lock must have been held since the lane yielded.
#[inline(never)]
fn to_tcp<O: Os>(
    call: &mut Call<'_, O>,
    from: &mut Buffers<'_>,
    flags: c_int,
    real: Real<'_>,
) -> Result<bool> {
    if let Some(real) = real.filter(|_| from.done() == 0 && call.is_fresh())
        && tcp_piece(call, from.left()) == from.left()
    {
        let sent = call.write_raw(|| (real(), from.left())).0?;
        from.advance(sent);
        return Ok(true);
    }
    let (deadline, moved) = (call.deadline()?, from.done() > 0);
    if moved && deadline == 0 && from.left() <= WHOLE {
        call.socket()?.writer().finish_on_tcp(from);
        return Ok(true);
    }
    // In the midst of a call, a signal ends it as soon as it would wait, and a time-out runs on.
    let interrupted = moved && (O::signal_is_deferred() || O::handler_ran());
    let hurry = if interrupted || deadline != NEVER { MSG_DONTWAIT } else { 0 };
    // The kernel raises no SIGPIPE from a call that has sent something.
    let flags = flags | hurry | if moved { MSG_NOSIGNAL } else { 0 };
    let may_split = call.socket()?.promoter().may_get_lane();
    let limit = if may_split && hurry == 0 { TCP_PIECE } else { usize::MAX };
    let fd = call.lasting_fd()?;
    let (sent, offered) = call.write_raw(|| O::send(fd, from, limit, flags));
    if let (Err(errno), true) = (sent, moved) {
        call.socket()?.keep_error(errno);
    }
    let may_wait = hurry != 0 && !interrupted && deadline != 0;
    let sent = if sent == Err(Errno::AGAIN) && may_wait { 0 } else { sent? };
    from.advance(sent);
    if sent < offered && may_wait {
        call.sleep(Awaited::KernelRoom, false)?;
        return Ok(false);
    }
    Ok(sent < offered || from.left() == 0)
}
