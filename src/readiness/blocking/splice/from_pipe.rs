//! splice from a pipe to a socket.

use libc::{MSG_NOSIGNAL, POLLIN, POLLOUT};
use rsrust_lanes::{Piped, WHOLE};
use rsrust_os::time::MILLISECOND;
use rsrust_os::{Errno, Os, Queue, Result};
use rsrust_socket::Direction::Sent;
use rsrust_socket::{Socket, SocketId, Writable};

use super::{Real, Splice, await_pipe, may_move, resize};
use crate::blocking::call::{Awaited, Call, Direction, mode_of};
use crate::blocking::pacing;
use crate::blocking::send::{send_in, tcp_piece};
use crate::caller::Caller;

/// Any socket that is writable takes this much at once.
const FOR_PROOF: usize = 1024;

struct Step {
    moved: usize,
    is_last: bool,
}

#[inline(never)]
pub fn from_pipe<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    Splice { pipe, len, hurry, .. }: Splice,
    real: Real<'_>,
) -> Result<usize> {
    let call = &mut Call::with_file(caller, id, Direction::Out, pipe)?;
    let (mut done, mut buffer) = (0, Vec::new());
    loop {
        // Like the kernel's, it goes on while the pipe has bytes, but waits only for the first.
        let step = match step(call, len - done, hurry || done > 0, &mut buffer, real) {
            Ok(step) => step,
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => return Ok(done),
        };
        done += step.moved;
        if step.is_last || done == len || !call.next_step() {
            return Ok(done);
        }
    }
}

fn step<O: Os>(
    call: &mut Call<'_, O>,
    len: usize,
    hurry: bool,
    buffer: &mut Vec<u8>,
    real: Real<'_>,
) -> Result<Step> {
    loop {
        pacing::before_step(call)?;
        await_turn(call)?;
        let (registry, pipe, has_moved) = (call.caller.registry, call.file()?, call.has_moved());
        let (socket, members) = call.conn()?.parts();
        let first = bytes_for_proof(socket);
        if !socket.has_lane() && first == 0 && !socket.state().has_error() {
            return by_kernel(call, len, hurry, real);
        } else if !has_moved && !may_move(registry, pipe, true, len) {
            let socket = socket.fd();
            let refused = call.ask_kernel(|| real(Splice { socket, pipe, len, hurry }));
            return refused.map(|moved| Step { moved, is_last: true });
        } else if !has_moved && mode_of(socket).appends {
            return Err(Errno::INVAL);
        }
        // The kernel looks at the socket only once it has bytes for it.
        let mut waiting = O::queued(pipe, Queue::Unread)?.min(len);
        if waiting == 0 {
            match O::poll_now(pipe, POLLIN) {
                0 => {
                    await_pipe(call, POLLIN, hurry)?;
                    continue;
                }
                events if events & POLLIN == 0 => return Ok(Step { moved: 0, is_last: true }),
                _ => waiting = O::queued(pipe, Queue::Unread)?.min(len),
            }
        }
        socket.weigh_splice(Sent, waiting);
        // A pipe takes nothing back, so a peer that is gone must be found out first.
        socket.check_peer_if_due();
        socket.refresh();
        socket.writer().note_lane_full();
        let writable = socket.writer().writable();
        if socket.state().has_error() {
            let errno = if has_moved { None } else { socket.take_error() };
            return errno.map_or(Ok(Step { moved: 0, is_last: true }), Err);
        } else if first == 0 && writable != Writable::Yes {
            if writable == Writable::AskKernel && socket.writer().yield_to_tcp() {
                return by_kernel(call, len, hurry, real);
            } else if socket.state().blocking().nonblocking {
                members.after_short_send(socket);
                return Err(Errno::AGAIN);
            }
            call.sleep(Awaited::LaneRoom, true)?;
            continue;
        }
        let room = socket.writer().room(waiting).unwrap_or(first);
        let moved = match move_bytes(call, room.min(len).min(waiting).max(1), buffer) {
            Err(Errno::AGAIN) => continue,
            moved => moved?,
        };
        return Ok(Step { moved, is_last: moved == 0 || moved >= waiting });
    }
}

/// Takes up to `len` bytes from the pipe, and sends them all.
fn move_bytes<O: Os>(call: &mut Call<'_, O>, len: usize, buffer: &mut Vec<u8>) -> Result<usize> {
    let (pipe, mut sent) = (call.file()?, 0);
    buffer.clear();
    // A small send must stay whole, which the usual way sees to.
    if len > WHOLE {
        buffer.try_reserve(len).or(Err(Errno::NOMEM))?;
        sent = call.socket()?.writer().send_directly(Piped { fd: pipe, unsent: buffer }, len);
    }
    if sent == 0 && buffer.is_empty() {
        resize(buffer, len)?;
        let read = O::read_pipe(pipe, buffer)?;
        buffer.truncate(read);
    }
    send_taken(call, buffer)?;
    Ok(sent + buffer.len())
}

/// How many bytes must pass through our hands, for the proof of a lane. As in a send, only those that
/// would take TCP anyway: a lane that was stopped for each step would never carry any.
fn bytes_for_proof<O: Os>(socket: &mut Socket<O>) -> usize {
    let mut writer = socket.writer();
    let is_wanted =
        writer.is_wanted_for_proof() && writer.room(1).is_none() && writer.yield_to_tcp();
    if is_wanted && O::poll_now(socket.fd(), POLLOUT) == POLLOUT { FOR_PROOF } else { 0 }
}

/// Another splice may have had to let go of the lock with the pipe's earlier bytes in its hands.
fn await_turn<O: Os>(call: &mut Call<'_, O>) -> Result<()> {
    let (hold, registry) = (call.hold()?, call.caller.registry);
    loop {
        let fd = call.fd()?;
        // A handler would wait for the call that it has interrupted.
        if !hold.is_behind_another(registry) || O::in_signal_handler() {
            return Ok(());
        } else if O::poll_now(fd, POLLOUT) == 0 {
            call.sleep(Awaited::KernelRoom, true)?;
        } else {
            call.unlock();
            O::nap(MILLISECOND);
        }
    }
}

/// Sends bytes that cannot go back into their pipe.
fn send_taken<O: Os>(call: &mut Call<'_, O>, bytes: &mut [u8]) -> Result<()> {
    let (hold, registry, mut done) = (call.hold()?, call.caller.registry, 0);
    hold.set_has_bytes(registry, true);
    while done < bytes.len() {
        match send_in(call, &mut bytes[done..], MSG_NOSIGNAL) {
            Ok(bytes) => done += bytes,
            // The lane closed in this instant, and TCP is full.
            Err(Errno::AGAIN | Errno::INTR) => {
                call.unlock();
                O::nap(MILLISECOND);
            }
            // It is as if TCP had taken the bytes just before the connection failed.
            Err(errno) => {
                call.socket()?.keep_error(errno);
                break;
            }
        }
    }
    hold.set_has_bytes(registry, false);
    Ok(())
}

/// The lane must have yielded to TCP.
fn by_kernel<O: Os>(
    call: &mut Call<'_, O>,
    left: usize,
    hurry: bool,
    real: Real<'_>,
) -> Result<Step> {
    let (pipe, len, has_moved) = (call.file()?, tcp_piece(call, left), call.has_moved());
    let socket = if has_moved { call.lasting_fd()? } else { call.fd()? };
    let moved = call.write_raw(|| (real(Splice { socket, pipe, len, hurry }), len)).0;
    if let (Err(errno), true) = (moved, has_moved) {
        call.socket()?.keep_error(errno);
    }
    moved.map(|moved| Step { moved, is_last: moved < len })
}
