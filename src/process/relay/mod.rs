//! Delivers a lane's backlog to a reader that can see only the kernel's socket.
//!
//! Nothing can put bytes back into a TCP socket. So a small process takes over the real one, and
//! every holder gets a connection to that process in its place, on which the backlog comes first. A holder
//! that has the library [takes the real one back](calls) once it is alone.

mod calls;
mod run;

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

use log::info;
use rsrust_lanes::AwaitedResume;
use rsrust_os::time::MILLISECOND;
use rsrust_os::{Errno, Os, RelayJob, Result};
use rsrust_registry::Connection;
use rustix::net::Shutdown;

pub(crate) use self::calls::await_listener;
pub use self::run::run;

/// In `borrowed` memory, only the caller's own descriptors are replaced at once. Returns the stand-in,
/// for [`await_listener`].
pub(crate) fn start<O: Os>(conn: &mut Connection<O>, borrowed: bool) -> Result<O::Transient> {
    let real = conn.socket().fd();
    let addresses = O::addresses(real);
    let local = O::local_address(real)?;
    let [theirs, ours] = stand_in_for::<O>(local, addresses.ok().map(|(_, peer)| peer))?;
    let stand_in = theirs.as_raw_fd();
    O::reset_on_close(ours.as_raw_fd());
    if conn.socket().state().is_write_shut() {
        O::shutdown(stand_in, Shutdown::Write)?;
    }

    conn.socket().sharing().begin_relay()?;
    let taken = conn.socket().reader().take_backlog();
    conn.socket().expose_error();
    let (backlog, resume) = taken?;
    // Only now that the lane is gone are the options the program's own again.
    O::imitate(real, stand_in)?;
    if conn.socket().waiting().has_sleeping_reader() {
        // It has been stopped. Its receive will restart on the real socket, and must not last.
        O::set_receive_timeout(real, MILLISECOND);
    }
    let orders = orders::<O>(ours.as_raw_fd(), &backlog, resume)?;
    // From here on, the relay's death must not look like the end of the stream.
    O::reset_on_close(real);
    O::start_relay(RelayJob { sockets: [real, ours.as_raw_fd()], orders: &orders }, run::<O>)?;
    // So that the stand-in shows it if the relay has ended already.
    drop(ours);
    info!("fd {real}: relaying {} unread bytes", backlog.len());

    conn.socket().sharing().note_relayed(addresses.unwrap_or((local, local)), stand_in)?;
    conn.swap(stand_in, borrowed).map(|()| theirs)
}

/// A stand-in and the relay's end of it. A program without the library sees their addresses, and may
/// judge its peer by them, so they are as near to the true ones as we can get.
fn stand_in_for<O: Os>(local: SocketAddr, peer: Option<SocketAddr>) -> Result<[O::Transient; 2]> {
    let is_loopback = |address: &SocketAddr| address.ip().to_canonical().is_loopback();
    if let Some(Ok(pair)) = peer.filter(|it| !is_loopback(it)).map(|peer| O::pair_at(local, peer)) {
        return Ok(pair);
    }
    let theirs = O::bound_near(local, false)?;
    let (stand_in, host) = (theirs.as_raw_fd(), peer.filter(is_loopback).unwrap_or(local));
    let ours = O::meet(host, stand_in, |at| O::connect(stand_in, at))?;
    Ok([theirs, ours])
}

/// What was readable a moment ago must be readable when we return, so the socket gets what it takes
/// now. The orders are the search for a resume record, and the rest.
fn orders<O: Os>(
    socket: RawFd,
    mut backlog: &[u8],
    resume: Option<AwaitedResume>,
) -> Result<Vec<u8>> {
    while let Some(Ok(sent)) = (!backlog.is_empty()).then(|| O::put(socket, backlog)) {
        backlog = &backlog[sent..];
    }
    let mut orders = Vec::new();
    orders.try_reserve_exact(AwaitedResume::ENCODED + backlog.len()).or(Err(Errno::NOMEM))?;
    orders.extend_from_slice(&AwaitedResume::encode(resume));
    orders.extend_from_slice(backlog);
    Ok(orders)
}
