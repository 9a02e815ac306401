//! Finds out whether the kernel encrypts or signs a connection, which an RDMA lane would not.
//!
//! The tables of IPsec and the keys of TCP-MD5 are closed to an ordinary user, so each is known by
//! what it does to the socket.

use std::ffi::c_int;
use std::net::SocketAddr;

use libc::{IPPROTO_TCP, SOL_SOCKET};
use rsrust_os::Os;
use rsrust_rdma::PathOptions;
use rsrust_status::{Failure, Reason, Step};

use crate::state::StreamState;

const TCP_AO_INFO: c_int = 40;
/// The place in SO_MEMINFO of the memory that options take.
const OPTION_MEMORY: usize = 6;
/// In `tcpi_options`, the sixth byte of `struct tcp_info`.
const HAS_TIMESTAMPS: u8 = 1;

/// Returns whether the packets are also seen to leave the host as they are.
pub fn check<O: Os>(
    state: &StreamState,
    [local, peer]: [SocketAddr; 2],
    path: PathOptions,
) -> Result<bool, Failure> {
    let refuse = |errno| Err(Failure::new(Step::CheckOptions, errno).because(Reason::Protected));
    if is_signed::<O>(state) {
        return refuse(libc::EKEYREJECTED);
    }
    // A transform takes its headers off the socket's MTU, and not off the route's.
    let mark = O::int_option(state.fd, SOL_SOCKET, libc::SO_MARK).cast_unsigned();
    match O::egress(local, peer, mark) {
        Ok(egress) if Some(egress.mtu) == path.ip_mtu => Ok(egress.is_plain),
        Ok(_) => refuse(libc::EMSGSIZE),
        Err(errno) => refuse(errno.raw_os_error()),
    }
}

/// A key takes option memory, and a connection that began with one for MD5 has no timestamps.
pub fn is_signed<O: Os>(state: &StreamState) -> bool {
    let memory = O::option::<{ OPTION_MEMORY + 1 }>(state.fd, SOL_SOCKET, libc::SO_MEMINFO);
    if memory.is_ok_and(|memory| memory[OPTION_MEMORY] == 0) {
        return false;
    }
    let [_, second] = O::option(state.fd, IPPROTO_TCP, libc::TCP_INFO).unwrap_or_default();
    state.options_seen.key
        || second.to_ne_bytes()[1] & HAS_TIMESTAMPS == 0
        || O::option::<12>(state.fd, IPPROTO_TCP, TCP_AO_INFO).is_ok()
}
