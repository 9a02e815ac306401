//! send and its family.

use std::ffi::c_int;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, POLLOUT};
use rsrust_status::Reason;

use super::{Call, Real, TCP_PIECE};
use crate::sockets::connection::{Connection, Handle, Outlet};
use crate::sockets::lane::Sent;
use crate::sockets::promotion;
use crate::sockets::wait::spin::{Spinner, Turn};
use crate::sys::buffers::Buffers;
use crate::sys::section::Section;
use crate::sys::{Errno, Result, blocking, clock};

/// `real` is used when the whole call can be left to the kernel.
#[inline]
pub fn send(
    section: &Section,
    handle: Handle,
    from: &mut Buffers<'_>,
    flags: c_int,
    real: Option<Real<'_>>,
) -> Result<usize> {
    match drain(&mut Call::new(section, handle), from, flags, real) {
        Err(errno) if from.done() == 0 => Err(errno),
        _ => Ok(from.done()),
    }
}

#[inline]
fn drain(
    call: &mut Call<'_>,
    from: &mut Buffers<'_>,
    flags: c_int,
    real: Option<Real<'_>>,
) -> Result<()> {
    let (mut spinner, mut deadline) = (Spinner::default(), None);
    loop {
        if call.conn()?.lane.is_none() {
            promotion::advance(call)?;
        }
        let (conn, before) = (call.conn()?, from.done());
        let sent = match conn.lane {
            // An empty send only reports the socket's state.
            Some(_) if from.left() > 0 => conn.send_on_lane(from),
            _ => Sent::UseTcp,
        };
        if sent == Sent::All {
            return Ok(());
        } else if conn.common.error.is_some() {
            return if from.done() == 0 { conn.take_error().map_or(Ok(()), Err) } else { Ok(()) };
        } else if sent == Sent::UseTcp {
            let on_lane_now = from.left() > 0 && promotion::let_reader_catch_up(call);
            if !on_lane_now && to_tcp(call, from, flags, real)? {
                return Ok(());
            }
        } else if flags & MSG_DONTWAIT != 0 || conn.common.blocking.nonblocking {
            conn.after_short_send();
            return Err(Errno::AGAIN);
        } else {
            conn.common.outlet = Outlet::Lane;
            let deadline =
                *deadline.get_or_insert_with(|| clock::after(conn.common.blocking.send_timeout));
            if from.done() > before {
                spinner = Spinner::default();
            }
            call.unlock();
            if spinner.turn(call.section) == Turn::Stop {
                call.sleep(POLLOUT, 1, deadline, from.done() == 0)?;
            }
        }
    }
}

/// Returns false if there is more to send.
fn to_tcp(
    call: &mut Call<'_>,
    from: &mut Buffers<'_>,
    flags: c_int,
    real: Option<Real<'_>>,
) -> Result<bool> {
    let conn = call.conn()?;
    let (fd, limit) = (conn.fd, if conn.may_get_lane() { TCP_PIECE } else { usize::MAX });
    let real = real.filter(|_| from.done() == 0 && from.left() <= limit);
    // The kernel raises no SIGPIPE from a call that has sent something.
    let flags = if from.done() > 0 { flags | MSG_NOSIGNAL } else { flags };
    let (sent, offered) = through_kernel(call, || match real {
        Some(real) => (real(), from.left()),
        None => blocking::send(fd, from, limit, flags),
    });
    if let (Err(errno), Ok(conn)) = (sent, call.conn())
        && from.done() > 0
        && errno != Errno::INTR
    {
        conn.keep_error(errno);
    }
    from.advance(sent?);
    Ok(sent? < offered || from.left() == 0)
}

/// Makes a real call that writes to the socket, and counts its bytes. `write` returns its outcome
/// and how many bytes it offered. The lane must not be in use for sending.
pub fn through_kernel(
    call: &mut Call<'_>,
    write: impl FnOnce() -> (Result<usize>, usize),
) -> (Result<usize>, usize) {
    let section = call.section;
    if let Ok(conn) = call.conn() {
        conn.common.raw_writers += 1;
        conn.publish_progress();
    }
    // An abandoned send has written an unknown number of bytes.
    let abandon = |conn: &mut Connection| conn.pin(Reason::UnseenIo);
    let (sent, offered) = call.unlocked(abandon, |undo| section.outside(undo, write));
    if let Ok(conn) = call.conn() {
        let bytes = sent.unwrap_or(0);
        conn.common.raw_writers -= 1;
        conn.common.tcp_sent += bytes as u64;
        conn.common.outlet = if bytes < offered { Outlet::Kernel } else { Outlet::Lane };
        conn.publish_progress();
        conn.report.sent(conn.kernel_path(), bytes);
        conn.promotion.note_traffic(bytes);
    }
    (sent, offered)
}
