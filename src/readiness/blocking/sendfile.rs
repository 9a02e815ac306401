//! sendfile to a socket. On a lane its bytes pass through a buffer of ours, unless they can go from
//! the page cache straight into shared memory.

use std::cell::Cell;
use std::os::fd::RawFd;

use libc::MSG_NOSIGNAL;
use rsrust_lanes::timers::LAST_CONFIRMATION;
use rsrust_lanes::{CachedFile, WHOLE};
use rsrust_os::{Errno, Os, Result};
use rsrust_socket::SocketId;
use rsrust_status::Reason;
use rustix::fs::OFlags;

use super::call::{Call, Direction};
use super::send::{send_in, tcp_piece};
use super::splice::{PAGE, resize};
use super::{pacing, young};
use crate::caller::Caller;

const BUFFER: usize = 64 << 10;
/// The kernel moves no more than this in one call.
const MOST: usize = 0x7fff_f000;

type Offset<'a> = Option<&'a Cell<i64>>;
/// libc's sendfile.
type Real<'a> = &'a dyn Fn(RawFd, RawFd, Offset<'_>, usize) -> Result<usize>;

#[inline(never)]
pub fn sendfile<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    file: RawFd,
    offset: Offset<'_>,
    count: usize,
    real: Real<'_>,
) -> Result<usize> {
    if let Some(sent) = young::send(caller, id, count, || real(caller.number, file, offset, count))
    {
        return sent;
    }
    let call = &mut Call::with_file(caller, id, Direction::Out, file)?;
    let room = lane_room(call, count)?;
    let fits_one_call = room.is_none() && tcp_piece(call, count) == count;
    // Only the kernel knows which of the other kinds of file it would send, and how.
    if fits_one_call || !O::has_contents(call.file()?) && await_tcp(call)? {
        let fd = call.fd()?;
        return by_kernel(call, fd, offset, count, real);
    }

    // With no bytes to move, the kernel checks all but the count.
    let (fd, file) = (call.fd()?, call.file()?);
    call.ask_kernel(|| real(fd, file, offset, 0))?;
    let start = match offset {
        Some(offset) => offset.get(),
        None => O::position(call.file()?).or(Err(Errno::INVAL))? as i64,
    };
    i64::try_from(count).ok().and_then(|count| start.checked_add(count)).ok_or(Errno::INVAL)?;

    // As in the kernel, the position is read once and written once, whoever else moves it.
    let at = Cell::new(start);
    let outcome = by_steps(call, &at, start + count.min(MOST) as i64, real);
    if at.get() == start {
        return outcome.map(|()| 0);
    }
    match offset {
        Some(offset) => offset.set(at.get()),
        None => _ = call.file().and_then(|file| O::seek(file, at.get() as u64)),
    }
    Ok((at.get() - start) as usize)
}

fn by_steps<O: Os>(call: &mut Call<'_, O>, at: &Cell<i64>, end: i64, real: Real<'_>) -> Result<()> {
    let (mut buffer, mut is_cached) = (Vec::new(), true);
    while at.get() < end {
        let left = (end - at.get()) as usize;
        let (moved, offered) = match lane_room(call, left)? {
            // A small send must stay whole, which the usual way sees to.
            Some(room) if is_cached && room > WHOLE => {
                let sent = from_cache(call, at, room)?;
                if sent == 0 {
                    is_cached = false;
                    continue;
                }
                (Ok(sent), sent)
            }
            Some(room) => {
                resize(&mut buffer, room.clamp(PAGE, BUFFER).min(left))?;
                (copy(call, at, &mut buffer), buffer.len())
            }
            None => {
                let (fd, len) = (call.lasting_fd()?, tcp_piece(call, left));
                (by_kernel(call, fd, Some(at), len, real), len)
            }
        };
        // Such a file cannot be read into a buffer at just any address.
        if moved == Err(Errno::INVAL) && is_direct::<O>(call.file()?) && pin(call)? {
            continue;
        }
        if moved? < offered || !call.next_step() {
            break;
        }
    }
    Ok(())
}

/// `None` if the kernel should move the bytes itself. The lock is then still held.
fn lane_room<O: Os>(call: &mut Call<'_, O>, wanted: usize) -> Result<Option<usize>> {
    pacing::before_step(call)?;
    match call.socket()?.writer().room(wanted) {
        None if !may_use_tcp(call)? => Ok(Some(0)),
        None if call.socket()?.writer().is_wanted_for_proof() => Ok(Some(wanted)),
        room => Ok(room),
    }
}

/// An error that we owe the program is given by our own send.
fn may_use_tcp<O: Os>(call: &mut Call<'_, O>) -> Result<bool> {
    let socket = call.socket()?;
    Ok(!socket.state().has_error() && socket.writer().yield_to_tcp())
}

/// An RDMA lane gives way to TCP only once the peer's adapter has confirmed its bytes. Even a
/// non-blocking call waits for that, as it would for a disk, but none waits for the reader.
#[cold]
fn await_tcp<O: Os>(call: &mut Call<'_, O>) -> Result<bool> {
    O::wait_until(LAST_CONFIRMATION, || {
        let is_switching = call.socket().is_ok_and(|socket| {
            let mut writer = socket.writer();
            !writer.yield_to_tcp() && writer.room(1) != Some(0)
        });
        if is_switching {
            call.unlock();
        }
        !is_switching
    });
    may_use_tcp(call)
}

/// The lock is kept meanwhile, so this takes only what needs no disk.
fn from_cache<O: Os>(call: &mut Call<'_, O>, at: &Cell<i64>, len: usize) -> Result<usize> {
    let file = CachedFile { fd: call.file()?, at: at.get() as u64 };
    let (socket, members) = call.conn()?.parts();
    members.vouch_for_peer(socket);
    let sent = socket.writer().send_directly(file, len);
    at.set(at.get() + sent as i64);
    call.unlock();
    Ok(sent)
}

fn copy<O: Os>(call: &mut Call<'_, O>, at: &Cell<i64>, buffer: &mut [u8]) -> Result<usize> {
    let read = loop {
        let file = call.file()?;
        call.unlock();
        let read = O::read_at(file, buffer, at.get() as u64);
        // The number may have come to name another file meanwhile.
        if call.file()? == file {
            break read;
        }
    };
    let len = match read {
        Ok(0) => return Ok(0),
        Ok(len) => len,
        Err(Errno::ISDIR) => return Err(Errno::INVAL),
        Err(errno) => return Err(errno),
    };
    let flags = if call.has_moved() { MSG_NOSIGNAL } else { 0 };
    let sent = send_in(call, &mut buffer[..len], flags)?;
    at.set(at.get() + sent as i64);
    Ok(sent)
}

fn by_kernel<O: Os>(
    call: &mut Call<'_, O>,
    fd: RawFd,
    offset: Offset<'_>,
    len: usize,
    real: Real<'_>,
) -> Result<usize> {
    let file = call.file()?;
    call.write_raw(|| (real(fd, file, offset, len), len)).0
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
