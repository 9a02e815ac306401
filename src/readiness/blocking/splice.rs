//! sendfile and splice. On a lane their bytes pass through a buffer of ours, and so do the first
//! bytes of a connection whose lane may have to be proved by them.

use std::cell::Cell;
use std::os::fd::RawFd;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_PEEK, MSG_TRUNC, POLLERR, POLLIN, POLLOUT, pollfd};
use rsrust_os::time::{MILLISECOND, NEVER, SECOND};
use rsrust_os::{Buffers, Errno, Os, Queue, Result};
use rsrust_socket::Direction::{Received, Sent};
use rsrust_socket::{SocketId, Writable};
use rsrust_status::Reason;
use rustix::fs::OFlags;

use super::call::{Awaited, Call, Direction, TCP_PIECE, UNKNOWN};
use super::recv::recv;
use super::send::send_in;
use super::{pacing, young};
use crate::caller::Caller;
use crate::registry::Locked;

const BUFFER: usize = 64 << 10;
const PAGE: usize = 4096;
/// For a receive that the program did not make.
const NO_CALL: Option<&fn() -> Result<usize>> = None;

/// The program's own call, for this many bytes.
pub type Real<'a> = &'a dyn Fn(usize) -> Result<usize>;

/// Whether `fd` is the end of a pipe that is read, or else the end that is written.
pub fn is_pipe_end<O: Os>(fd: RawFd, read: bool) -> bool {
    let wrong = if read { OFlags::WRONLY } else { OFlags::RDONLY };
    O::is_pipe(fd) && O::status_flags(fd) & OFlags::ACCMODE != wrong
}

/// sendfile to a socket. `offset` is read before, and written after, each step.
#[inline(never)]
pub fn from_file<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    file: RawFd,
    offset: Option<&Cell<i64>>,
    count: usize,
    real: Real<'_>,
) -> Result<usize> {
    let is_plain = count <= TCP_PIECE && !caller.registry.context().needs_openings();
    if let Locked::Young(mut young) = caller.registry.find(id).ok_or(UNKNOWN)? {
        if is_plain && young.socket().begin(Sent) {
            return young::send(caller, young, None, count, || real(count));
        }
        young.mature().ok_or(UNKNOWN)?;
    }
    let (mut done, mut buffer) = (0, Vec::new());
    loop {
        // As in the kernel, each step has the whole time-out.
        let call = &mut Call::new(caller, id, Direction::Out, 0);
        let (moved, offered) = match lane_room(call, count - done) {
            // The kernel refuses an unseekable source, and should say how.
            Ok(Some(room)) if count > 0 && (done > 0 || O::position(file).is_ok()) => {
                let len = room.clamp(PAGE, BUFFER).min(count - done);
                let copied = resize(&mut buffer, len)
                    .and_then(|()| copy_file(call, file, offset, &mut buffer, done));
                (copied, len)
            }
            Ok(_) => {
                let (moved, offered) = to_kernel(call, count - done, real);
                read_again(call, file, offset, moved.unwrap_or(0));
                (moved, offered)
            }
            Err(errno) => (Err(errno), 0),
        };
        done += moved.unwrap_or(0);
        match moved {
            // Such a file cannot be read into a buffer at just any address.
            Err(Errno::INVAL) if offered > 0 && is_direct::<O>(file) && pin(call)? => {}
            Err(errno) if done == 0 => return Err(errno),
            Ok(bytes) if bytes == offered && bytes > 0 && done < count => {}
            _ => return Ok(done),
        }
    }
}

/// Notes the first bytes of the connection, if they are among the last `moved` of the file.
fn read_again<O: Os>(
    call: &mut Call<'_, O>,
    file: RawFd,
    offset: Option<&Cell<i64>>,
    moved: usize,
) -> Option<()> {
    let socket = call.socket().ok()?;
    let wanted = Some(socket.first_bytes(Sent).wanted(moved).min(moved)).filter(|len| *len > 0)?;
    let end = offset.map_or_else(|| O::position(file).ok(), |at| Some(at.get() as u64))?;
    let mut first = vec![0; wanted];
    let len = O::read_at(file, &mut first, end.checked_sub(moved as u64)?).ok()?;
    Buffers::over(&mut first, |bytes| socket.first_bytes(Sent).note(bytes, len, moved));
    Some(())
}

fn is_direct<O: Os>(file: RawFd) -> bool {
    O::status_flags(file).contains(OFlags::DIRECT)
}

/// Returns false if the socket was pinned already.
fn pin<O: Os>(call: &mut Call<'_, O>) -> Result<bool> {
    let socket = call.socket()?;
    let was_free = !socket.is_pinned();
    socket.pin(Reason::Unsupported);
    socket.stop(Reason::Unsupported);
    Ok(was_free)
}

fn resize(buffer: &mut Vec<u8>, len: usize) -> Result<()> {
    buffer.try_reserve(len.saturating_sub(buffer.len())).or(Err(Errno::NOMEM))?;
    buffer.resize(len, 0);
    Ok(())
}

fn copy_file<O: Os>(
    call: &mut Call<'_, O>,
    file: RawFd,
    offset: Option<&Cell<i64>>,
    buffer: &mut [u8],
    done: usize,
) -> Result<usize> {
    call.unlock();
    let at = offset.map_or_else(|| O::position(file), |at| Ok(at.get() as u64))?;
    let len = O::read_at(file, buffer, at)
        .map_err(|errno| if errno == Errno::ISDIR { Errno::INVAL } else { errno })?;
    let flags = if done > 0 { MSG_NOSIGNAL } else { 0 };
    let sent = if len == 0 { 0 } else { send_bytes(call, &mut buffer[..len], flags)? };
    match offset {
        Some(offset) => offset.set((at + sent as u64) as i64),
        None => O::seek(file, at + sent as u64)?,
    }
    Ok(sent)
}

/// splice from a pipe to a socket.
#[inline(never)]
pub fn from_pipe<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    pipe: RawFd,
    len: usize,
    hurry: bool,
    real: Real<'_>,
) -> Result<usize> {
    let call = &mut Call::claiming(caller, id, Direction::Out)?;
    let mut buffer = Vec::new();
    let (taken, waiting) = loop {
        if len == 0 || lane_room(call, len)?.is_none() {
            return pipe_to_kernel(call, pipe, len, hurry, real);
        }
        call.unlock();
        await_pipe::<O>(pipe, POLLIN, hurry)?;
        let (socket, members) = call.conn()?.parts();
        // A pipe takes nothing back, so a peer that is gone must be found out first.
        socket.check_peer();
        socket.refresh();
        socket.writer().note_lane_full();
        match socket.writer().writable() {
            Writable::Yes => {}
            Writable::AskKernel if socket.state().has_error() => continue,
            Writable::AskKernel if socket.writer().yield_to_tcp() => {
                return to_kernel(call, len, real).0;
            }
            _ if socket.state().blocking().nonblocking => {
                members.after_short_send(socket);
                return Err(Errno::AGAIN);
            }
            _ => {
                call.sleep(Awaited::LaneRoom, true)?;
                continue;
            }
        }
        let waiting = O::queued(pipe, Queue::Unread)?.min(len);
        resize(&mut buffer, socket.writer().room(waiting).unwrap_or(0).max(1))?;
        match O::read_pipe(pipe, &mut buffer) {
            Err(Errno::AGAIN) => {}
            taken => break (taken?, waiting),
        }
    };
    send_taken(call, &mut buffer[..taken])?;
    if taken < waiting {
        let (socket, members) = call.conn()?.parts();
        members.after_short_send(socket);
    }
    Ok(taken)
}

/// Sends bytes that cannot go back into their pipe.
fn send_taken<O: Os>(call: &mut Call<'_, O>, bytes: &mut [u8]) -> Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match send_bytes(call, &mut bytes[done..], MSG_NOSIGNAL) {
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
    Ok(())
}

fn pipe_to_kernel<O: Os>(
    call: &mut Call<'_, O>,
    pipe: RawFd,
    len: usize,
    hurry: bool,
    real: Real<'_>,
) -> Result<usize> {
    let socket = call.socket()?;
    let (fd, wanted) = (socket.fd(), socket.first_bytes(Sent).wanted(0).min(len));
    // A pipe takes nothing back, but a working socket that has sent so little takes this much.
    let is_working = || O::poll_now(fd, POLLOUT) == POLLOUT;
    if wanted == 0 || socket.has_lane() || socket.state().is_write_shut() || !is_working() {
        return to_kernel(call, len, real).0;
    }
    call.unlock();
    await_pipe::<O>(pipe, POLLIN, hurry)?;
    let mut first = vec![0; wanted];
    let sent = O::read_pipe(pipe, &mut first)?;
    send_taken(call, &mut first[..sent])?;
    if sent == len
        || O::queued(pipe, Queue::Unread).unwrap_or(0) == 0
        || call.socket()?.state().has_error()
        || !matches!(lane_room(call, 1), Ok(None))
    {
        return Ok(sent);
    }
    let rest = to_kernel(call, len - sent, real).0;
    rest.err().into_iter().for_each(|errno| _ = call.socket().map(|it| it.keep_error(errno)));
    Ok(sent + rest.unwrap_or(0))
}

/// splice from a socket to a pipe.
pub fn to_pipe<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    pipe: RawFd,
    len: usize,
    hurry: bool,
    real: Real<'_>,
) -> Result<usize> {
    let mut call = Call::claiming(caller, id, Direction::In)?;
    pacing::advance(&mut call)?;
    if !call.socket()?.has_lane() && call.socket()?.first_bytes(Received).wanted(0) == 0 {
        return call.read_raw(true, || real(len));
    }
    drop(call);
    // A pipe with no reader is refused before the socket is looked at.
    if len == 0 || await_pipe::<O>(pipe, POLLOUT, hurry)? & POLLERR != 0 {
        return O::outside(&|| (), || real(len));
    }
    // An empty pipe takes its whole size without blocking, and a writable one takes a page.
    let room = if O::queued(pipe, Queue::Unread)? == 0 { O::pipe_size(pipe)? } else { PAGE };
    let mut buffer = Vec::new();
    resize(&mut buffer, len.min(room).min(4 * BUFFER))?;
    let peeked = Buffers::over(&mut buffer, |into| recv(caller, id, into, MSG_PEEK, NO_CALL))?;
    let moved = if peeked == 0 { 0 } else { O::write_pipe(pipe, &buffer[..peeked])? };
    discard(caller, id, moved);
    Ok(moved)
}

/// Takes bytes that were peeked at. If a relay has come since, it may still be passing them on.
fn discard<O: Os>(caller: Caller<'_, O>, id: SocketId, mut left: usize) {
    let skip =
        |len| recv(caller, id, &mut Buffers::counting(len), MSG_TRUNC | MSG_DONTWAIT, NO_CALL);
    O::wait_until(SECOND, || {
        match (left > 0).then(|| skip(left)) {
            Some(Ok(taken @ 1..)) => left -= taken,
            Some(Err(Errno::AGAIN)) => {}
            Some(Err(errno)) => {
                caller.registry.with(id, |conn| conn.socket().keep_error(errno));
                left = 0;
            }
            _ => left = 0,
        }
        left == 0
    });
}

fn send_bytes<O: Os>(call: &mut Call<'_, O>, bytes: &mut [u8], flags: i32) -> Result<usize> {
    Buffers::over(bytes, |from| send_in(call, from, flags, None))
}

/// `None` if the kernel should move the bytes itself. The lock is then still held.
fn lane_room<O: Os>(call: &mut Call<'_, O>, wanted: usize) -> Result<Option<usize>> {
    pacing::advance(call)?;
    pacing::let_reader_catch_up(call)?;
    let socket = call.socket()?;
    if let Some(errno) = socket.take_error() {
        return Err(errno);
    }
    let mut writer = socket.writer();
    Ok(writer.room(wanted).or_else(|| (!writer.yield_to_tcp()).then_some(0)))
}

fn to_kernel<O: Os>(call: &mut Call<'_, O>, len: usize, real: Real<'_>) -> (Result<usize>, usize) {
    let may_split = len > TCP_PIECE && call.socket().is_ok_and(|it| it.promoter().may_get_lane());
    let len = if may_split && call.timeout() == Ok(Some(NEVER)) { TCP_PIECE } else { len };
    call.write_raw(|| (real(len), len))
}

/// Returns the pipe's events.
fn await_pipe<O: Os>(pipe: RawFd, events: i16, hurry: bool) -> Result<i16> {
    loop {
        match O::poll_now(pipe, events) {
            0 if hurry || O::status_flags(pipe).contains(OFlags::NONBLOCK) => {
                return Err(Errno::AGAIN);
            }
            0 => {}
            ready => return Ok(ready),
        }
        let mut entry = [pollfd { fd: pipe, events, revents: 0 }];
        let slept = O::sleep(&|| (), || O::blocking_poll(&mut entry, NEVER, None));
        if slept.is_err() && !O::handlers_restart() {
            return Err(Errno::INTR);
        }
    }
}
