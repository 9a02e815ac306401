//! sendfile and splice. On a lane their bytes pass through a buffer of ours.

use std::cell::Cell;
use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{MSG_PEEK, MSG_TRUNC, POLLIN, POLLOUT, pollfd};
use rsrust_status::Reason;
use rustix::fs::{FileType, OFlags, SeekFrom};

use super::{Call, TCP_PIECE, recv, send};
use crate::sockets::connection::{Connection, Handle, Outlet};
use crate::sockets::lane::Writable;
use crate::sockets::promotion;
use crate::sys::buffers::Buffers;
use crate::sys::clock::NEVER;
use crate::sys::section::Section;
use crate::sys::{self, Errno, Result, blocking, borrow, tcp};

const BUFFER: usize = 64 << 10;
const PAGE: usize = 4096;

/// The program's own call, for this many bytes.
pub type Real<'a> = &'a dyn Fn(usize) -> Result<usize>;

pub fn is_pipe(fd: RawFd) -> bool {
    rustix::fs::fstat(borrow(fd))
        .is_ok_and(|status| FileType::from_raw_mode(status.st_mode) == FileType::Fifo)
}

/// sendfile to a socket. `offset` is read before, and written after, each step.
pub fn from_file(
    section: &Section,
    handle: Handle,
    file: RawFd,
    offset: Option<&Cell<i64>>,
    count: usize,
    real: Real<'_>,
) -> Result<usize> {
    let (mut done, mut buffer) = (0, Vec::new());
    loop {
        let mut call = Call::new(section, handle);
        let (moved, offered) = match lane_room(&mut call, count - done) {
            Ok(Some(room)) if count > 0 && !is_unseekable(file, done) => {
                drop(call);
                buffer.resize(room.clamp(PAGE, BUFFER).min(count - done), 0);
                copy_file(section, handle, file, offset, &mut buffer, done)
            }
            Ok(_) => to_kernel(&mut call, count - done, real),
            Err(errno) => (Err(errno), 0),
        };
        done += moved.unwrap_or(0);
        match moved {
            // Such a file cannot be read into a buffer at just any address.
            Err(Errno::INVAL) if offered > 0 && is_direct(file) && pin(handle) => {}
            Err(errno) if done == 0 => return Err(errno),
            Ok(bytes) if bytes == offered && bytes > 0 && done < count => {}
            _ => return Ok(done),
        }
    }
}

fn is_direct(file: RawFd) -> bool {
    tcp::status_flags(file).contains(OFlags::DIRECT)
}

/// Returns false if the socket was pinned already.
fn pin(handle: Handle) -> bool {
    let unpinned = handle.claim().filter(|conn| conn.common.pinned.is_none());
    unpinned.map(|mut conn| conn.pin_now(Reason::Unsupported)).is_some()
}

/// The kernel refuses such a source, and should say how.
fn is_unseekable(file: RawFd, done: usize) -> bool {
    done == 0 && rustix::fs::tell(borrow(file)).is_err()
}

fn copy_file(
    section: &Section,
    handle: Handle,
    file: RawFd,
    offset: Option<&Cell<i64>>,
    buffer: &mut [u8],
    done: usize,
) -> (Result<usize>, usize) {
    let offered = buffer.len();
    let mut copy = || {
        let at = offset.map_or_else(|| rustix::fs::tell(borrow(file)), |at| Ok(at.get() as u64))?;
        let len = rustix::io::pread(borrow(file), &mut *buffer, at)
            .map_err(|errno| if errno == Errno::ISDIR { Errno::INVAL } else { errno })?;
        let flags = if done > 0 { libc::MSG_NOSIGNAL } else { 0 };
        let sent =
            if len == 0 { 0 } else { send_bytes(section, handle, &mut buffer[..len], flags)? };
        match offset {
            Some(offset) => offset.set((at + sent as u64) as i64),
            None => drop(rustix::fs::seek(borrow(file), SeekFrom::Start(at + sent as u64))?),
        }
        Ok(sent)
    };
    (copy(), offered)
}

/// splice from a pipe to a socket.
pub fn from_pipe(
    section: &Section,
    handle: Handle,
    pipe: RawFd,
    len: usize,
    hurry: bool,
    real: Real<'_>,
) -> Result<usize> {
    let mut call = Call::new(section, handle);
    if lane_room(&mut call, len)?.is_none() || len == 0 {
        return to_kernel(&mut call, len, real).0;
    }
    drop(call);
    await_pipe(section, pipe, POLLIN, hurry)?;
    let mut call = Call::new(section, handle);
    let room = loop {
        let conn = call.conn()?;
        conn.common.outlet = Outlet::Lane;
        match conn.writable() {
            Writable::Yes => break conn.room(len).unwrap_or(0).max(1),
            Writable::AskKernel if conn.stop_link() => return to_kernel(&mut call, len, real).0,
            _ if conn.common.blocking.nonblocking => {
                conn.after_short_send();
                return Err(Errno::AGAIN);
            }
            _ => call.sleep(POLLOUT, 1, NEVER, true)?,
        }
    };
    drop(call);
    let waiting = rustix::io::ioctl_fionread(borrow(pipe))? as usize;
    let mut buffer = vec![0; room.min(waiting).max(1)];
    let taken = rustix::io::read(borrow(pipe), &mut buffer[..])?;
    // A pipe takes nothing back, so what another writer made us miss must be waited for.
    let mut done = 0;
    while done < taken {
        match send_bytes(section, handle, &mut buffer[done..taken], 0) {
            Ok(bytes) => done += bytes,
            Err(Errno::AGAIN | Errno::INTR) => sys::clock::nap(sys::clock::MILLISECOND),
            Err(errno) => return Err(errno),
        }
    }
    if taken < len.min(waiting) {
        handle.with(Connection::after_short_send);
    }
    Ok(taken)
}

/// splice from a socket to a pipe.
pub fn to_pipe(
    section: &Section,
    handle: Handle,
    pipe: RawFd,
    len: usize,
    hurry: bool,
    real: Real<'_>,
) -> Result<usize> {
    let mut call = Call::new(section, handle);
    promotion::advance(&mut call)?;
    if call.conn()?.lane.is_none() || len == 0 {
        return recv::through_kernel(&mut call, true, || real(len));
    }
    drop(call);
    await_pipe(section, pipe, POLLOUT, hurry)?;
    // An empty pipe takes its whole size without blocking, and a writable one takes a page.
    let room = match rustix::io::ioctl_fionread(borrow(pipe))? {
        0 => rustix::pipe::fcntl_getpipe_size(borrow(pipe))?,
        _ => PAGE,
    };
    let mut buffer = vec![0; len.min(room).min(4 * BUFFER)];
    let peeked =
        Buffers::over(&mut buffer, |into| recv::recv(section, handle, into, MSG_PEEK, None))?;
    if peeked == 0 {
        return Ok(0);
    }
    let written = rustix::io::write(borrow(pipe), &buffer[..peeked])?;
    recv::recv(section, handle, &mut Buffers::counting(written), MSG_TRUNC, None)
}

fn send_bytes(section: &Section, handle: Handle, bytes: &mut [u8], flags: c_int) -> Result<usize> {
    Buffers::over(bytes, |from| send::send(section, handle, from, flags, None))
}

/// `None` if the kernel should move the bytes itself.
fn lane_room(call: &mut Call<'_>, wanted: usize) -> Result<Option<usize>> {
    promotion::advance(call)?;
    promotion::let_reader_catch_up(call);
    let conn = call.conn()?;
    if let Some(errno) = conn.take_error() {
        return Err(errno);
    }
    Ok(conn.room(wanted).or_else(|| (!conn.stop_link()).then_some(0)))
}

fn to_kernel(call: &mut Call<'_>, len: usize, real: Real<'_>) -> (Result<usize>, usize) {
    let in_pieces = call.conn().is_ok_and(|conn| conn.may_get_lane());
    let len = if in_pieces { len.min(TCP_PIECE) } else { len };
    send::through_kernel(call, || (real(len), len))
}

fn await_pipe(section: &Section, pipe: RawFd, events: i16, hurry: bool) -> Result<()> {
    while sys::poll_now(pipe, events) == 0 {
        if hurry || tcp::status_flags(pipe).contains(OFlags::NONBLOCK) {
            return Err(Errno::AGAIN);
        }
        let mut entry = [pollfd { fd: pipe, events, revents: 0 }];
        if section.sleep(&|| (), || blocking::poll(&mut entry, NEVER, None)).is_err()
            && !section.handlers_restart()
        {
            return Err(Errno::INTR);
        }
    }
    Ok(())
}
