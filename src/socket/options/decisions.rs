//! What each socket option means for a lane.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, SOL_TLS};
use rsrust_os::{Errno, Os};
use rustix::fs::OFlags;

pub const TCP_INQ: c_int = 36;
pub const TCP_ULP: c_int = 31;
/// The name of kTLS for [`TCP_ULP`]. It changes nothing until it is given keys.
pub const TLS: c_int = c_int::from_ne_bytes(*b"tls\0");
const TCP_TX_DELAY: c_int = 37;
/// TCP_MD5SIG and TCP_MD5SIG_EXT, and those that add, delete and configure TCP-AO's keys.
pub(super) const KEYS: [c_int; 5] = [14, 32, 38, 39, 40];
/// SO_TIMESTAMPING, in its old and new forms, which stamps sends too.
pub(super) const TIMESTAMPING: [c_int; 2] = [37, 65];
/// SO_TIMESTAMP and SO_TIMESTAMPNS, in their old and new forms.
pub(super) const TIMESTAMPS: [c_int; 4] = [29, 35, 63, 64];
/// SO_RCVTIMEO and SO_SNDTIMEO, in their old and new forms.
const TIMEOUTS: [c_int; 4] = [20, 21, 66, 67];
pub(super) const SEND_BUFFER: [c_int; 2] = [libc::SO_SNDBUF, libc::SO_SNDBUFFORCE];
pub(super) const RECEIVE_BUFFER: [c_int; 2] = [libc::SO_RCVBUF, libc::SO_RCVBUFFORCE];

/// The last option of each level that has been given a decision: SO_PASSRIGHTS, TCP_DELACK_MAX_US,
/// IP_PROTOCOL and IPV6_FREEBIND.
const LAST_KNOWN: [(c_int, c_int); 4] =
    [(SOL_SOCKET, 83), (IPPROTO_TCP, 46), (IPPROTO_IP, 52), (IPPROTO_IPV6, 78)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// It concerns only the TCP connection and its packets.
    Irrelevant,
    /// A lane reads it from the kernel, and does as it says.
    Served,
    /// It may bound a lane, or rule one out for as long as it is set.
    Limit,
    /// It rules a lane out unless it has this value, and must apply to unread bytes too.
    NeedsWholeStream { off: Option<c_int> },
    /// It is newer than this library, so a socket that takes it stays on TCP.
    Unknown,
}

pub fn decide(level: c_int, name: c_int) -> Decision {
    use Decision::{Irrelevant, Limit, NeedsWholeStream, Served, Unknown};
    match (level, name) {
        (SOL_SOCKET, libc::SO_LINGER | libc::SO_BUF_LOCK) => Served,
        (SOL_SOCKET, _) if TIMEOUTS.contains(&name) || TIMESTAMPS.contains(&name) => Served,
        (IPPROTO_TCP, libc::TCP_NODELAY | libc::TCP_CORK | TCP_INQ) => Served,
        (IPPROTO_TCP, libc::TCP_USER_TIMEOUT | libc::TCP_NOTSENT_LOWAT) => Served,
        (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => Served,

        (SOL_SOCKET, _) if SEND_BUFFER.contains(&name) || RECEIVE_BUFFER.contains(&name) => Limit,
        (SOL_SOCKET, libc::SO_MAX_PACING_RATE) => Limit,
        (SOL_SOCKET, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_BPF | libc::SO_DETACH_FILTER) => {
            Limit
        }
        (SOL_SOCKET, _) if TIMESTAMPING.contains(&name) => Limit,
        (IPPROTO_TCP, TCP_ULP | TCP_TX_DELAY) => Limit,
        (IPPROTO_TCP, _) if KEYS.contains(&name) => Limit,
        (IPPROTO_IP, libc::IP_IPSEC_POLICY | libc::IP_XFRM_POLICY) => Limit,
        (IPPROTO_IPV6, libc::IPV6_IPSEC_POLICY | libc::IPV6_XFRM_POLICY) => Limit,

        (SOL_SOCKET, libc::SO_RCVLOWAT) => NeedsWholeStream { off: Some(1) },
        (SOL_SOCKET, libc::SO_PEEK_OFF) => NeedsWholeStream { off: Some(-1) },
        (IPPROTO_TCP, libc::TCP_REPAIR) => NeedsWholeStream { off: Some(0) },
        (SOL_TLS, _) => NeedsWholeStream { off: None },

        _ if LAST_KNOWN.iter().any(|known| known.0 == level && name <= known.1) => Irrelevant,
        _ => Unknown,
    }
}

/// Whether the socket has an option now that only the kernel can honour. The kernel is asked, so
/// one that was refused or undone does not count, and one that came from a listener does.
pub fn needs_kernel<O: Os>(fd: RawFd) -> bool {
    let differs = |level, name, off| O::option(fd, level, name).is_ok_and(|[value]| value != off);
    // A socket from an MPTCP listener has 0, which means the same as 1.
    O::int_option(fd, SOL_SOCKET, libc::SO_RCVLOWAT) > 1
        || differs(SOL_SOCKET, libc::SO_MAX_PACING_RATE, -1)
        || differs(SOL_SOCKET, TIMESTAMPING[0], 0)
        || differs(IPPROTO_TCP, libc::TCP_REPAIR, 0)
        || differs(IPPROTO_TCP, TCP_TX_DELAY, 0)
        || O::option(fd, SOL_SOCKET, libc::SO_PEEK_OFF).is_ok_and(|[offset]| offset >= 0)
        || O::status_flags(fd).contains(OFlags::ASYNC)
        || O::has_filter(fd)
        || has_upper_layer::<O>(fd)
}

fn has_upper_layer<O: Os>(fd: RawFd) -> bool {
    let has_key = |direction| O::option::<1>(fd, SOL_TLS, direction) != Err(Errno::BUSY);
    match O::int_option(fd, IPPROTO_TCP, TCP_ULP) {
        0 => false,
        TLS => has_key(libc::TLS_TX) || has_key(libc::TLS_RX),
        _ => true,
    }
}
