//! splice, or sendfile, from a socket to a pipe.

use libc::{MSG_PEEK, MSG_TRUNC, POLLERR, POLLOUT};
use rsrust_os::{Buffers, Errno, Os, Queue, Result};
use rsrust_socket::Direction::Received;
use rsrust_socket::{Receive, SocketId};
use rsrust_status::Reason;

use super::{PAGE, Real, Splice, await_pipe, may_move, resize, sleep_on_pipe};
use crate::blocking::call::{Call, Direction};
use crate::blocking::{pacing, recv};
use crate::caller::Caller;

/// The most that one call takes from a lane.
const MOST: usize = 256 << 10;

#[inline(never)]
pub fn to_pipe<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    Splice { pipe, len, hurry, .. }: Splice,
    real: Real<'_>,
) -> Result<usize> {
    let call = &mut Call::with_file(caller, id, Direction::In, pipe)?;
    let mut is_first_try = true;
    loop {
        pacing::advance(call)?;
        let (pipe, socket) = (call.file()?, call.socket()?);
        if !socket.has_lane() {
            return by_kernel(call, len, hurry, real);
        }
        // The kernel looks at the socket only once the pipe has room, and a reader. With bytes at
        // hand, the write finds that out.
        let is_ready = std::mem::take(&mut is_first_try) && socket.reader().lane_is_readable();
        let poll = || if is_ready { POLLOUT } else { O::poll_now(pipe, POLLOUT) };
        let events = may_move(caller.registry, pipe, false, len).then(poll);
        if events.is_none_or(|events| events & POLLERR != 0) {
            let socket = call.fd()?;
            return call.ask_kernel(|| real(Splice { socket, pipe, len, hurry }));
        } else if events == Some(0) {
            await_pipe(call, POLLOUT, hurry)?;
            continue;
        }
        let counted = &mut Buffers::counting(len.min(MOST));
        let waiting = recv::by_steps(call, counted, MSG_PEEK | MSG_TRUNC, None)?;
        let socket = call.socket()?;
        if waiting == 0 {
            return Ok(0);
        } else if !socket.has_lane() || socket.state().has_raw_readers() {
            // A thread inside a real receive takes TCP's bytes without our lock. While there is
            // one, the peer puts none on the lane.
            return by_kernel(call, len, hurry, real);
        }
        socket.weigh_splice(Received, waiting);
        let moved = match socket.sharing().has_relatives() {
            true => take_and_write(call, waiting)?,
            false => write_and_take(call, waiting)?,
        };
        // Another thread may have been quicker, at either end.
        if moved > 0 {
            return Ok(moved);
        }
    }
}

fn by_kernel<O: Os>(
    call: &mut Call<'_, O>,
    len: usize,
    hurry: bool,
    real: Real<'_>,
) -> Result<usize> {
    let (socket, pipe) = (call.fd()?, call.file()?);
    call.read_raw(true, || real(Splice { socket, pipe, len, hurry }))
}

/// Takes only what the pipe has accepted.
fn write_and_take<O: Os>(call: &mut Call<'_, O>, waiting: usize) -> Result<usize> {
    let pipe = call.file()?;
    let len = if waiting > PAGE { waiting.min(O::pipe_size(pipe)?) } else { waiting };
    let bytes = receive(call, len, Receive::Peek)?;
    if bytes.is_empty() {
        return Ok(0);
    }
    let moved = match O::write_pipe(pipe, &bytes) {
        Err(Errno::AGAIN) => return Ok(0),
        moved => moved?,
    };
    let (socket, members) = call.conn()?.parts();
    let taken = &mut Buffers::counting(moved);
    // They can be gone only if the connection has been reset.
    socket.reader().receive(taken, Receive::Take, false);
    members.after_read(socket);
    Ok(moved)
}

/// A relative could read again what we had only peeked at.
/// So this takes what is certain to fit: all of an empty pipe, or a page.
fn take_and_write<O: Os>(call: &mut Call<'_, O>, waiting: usize) -> Result<usize> {
    let pipe = call.file()?;
    if O::poll_now(pipe, POLLOUT) != POLLOUT {
        return Ok(0);
    }
    let room = if O::queued(pipe, Queue::Unread)? == 0 { O::pipe_size(pipe)? } else { PAGE };
    let (bytes, mut done) = (receive(call, waiting.min(room), Receive::Take)?, 0);
    while done < bytes.len() {
        match O::write_pipe(call.file()?, &bytes[done..]) {
            Ok(written) => done += written,
            // Another writer has filled the pipe in this instant.
            Err(Errno::AGAIN) => _ = sleep_on_pipe(call, POLLOUT),
            Err(Errno::PIPE) => return Err(Errno::PIPE),
            Err(errno) => {
                call.socket()?.reset(Reason::Shared);
                return Err(errno);
            }
        }
    }
    Ok(done)
}

/// Up to `len` of the bytes that have arrived. Keeps the lock.
fn receive<O: Os>(call: &mut Call<'_, O>, len: usize, how: Receive) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    resize(&mut bytes, len)?;
    let (socket, members) = call.conn()?.parts();
    let len = Buffers::over(&mut bytes, |into| {
        socket.reader().receive(into, how, false);
        into.done()
    });
    members.after_read(socket);
    bytes.truncate(len);
    Ok(bytes)
}
