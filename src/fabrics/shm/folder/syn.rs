//! What each end knows of a connection's SYN.
//!
//! Its tag says which namespace sent it. Its TCP timestamp says which socket: the kernel adds to
//! the clock a keyed hash of the addresses as the client sees them, and the client can read the sum.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, c_int};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::time::{ClockId, clock_gettime};

use super::Tag;
use crate::sys;

const DEFAULT_TTL: c_int = 64;
/// For rounding, in our clock and in the kernel's.
const SLACK_MS: u32 = 3;
/// Two hashes this close are taken to be the same.
const SAME_OFFSET_MS: u32 = 60_000;

/// A socket whose next SYN will carry a tag.
#[derive(Clone, Copy, Default)]
pub struct Tagging {
    tag: Tag,
    option: (c_int, c_int),
    began: u32,
}

impl Tagging {
    /// Call before `connect`. Leaves alone a socket whose TTL is not the usual one.
    pub fn begin(socket: impl AsFd, tag: Tag, server: SocketAddr) -> Option<Self> {
        let option @ (level, name) = match server.ip().to_canonical().is_ipv4() {
            true => (IPPROTO_IP, libc::IP_TTL),
            false => (IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS),
        };
        sys::int_option(&socket, level, name).ok().filter(|ttl| *ttl == DEFAULT_TTL)?;
        sys::set_int_option(&socket, level, name, tag.ttl().into()).ok()?;
        Some(Self { tag, option, began: milliseconds() })
    }

    /// Call after `connect`, whatever it returned.
    pub fn end(self, socket: impl AsFd) -> Option<SentSyn> {
        let (level, name) = self.option;
        let _ = sys::set_int_option(&socket, level, name, -1);
        if sys::int_option(&socket, level, name) != Ok(DEFAULT_TTL) {
            let _ = sys::set_int_option(&socket, level, name, DEFAULT_TTL);
        }
        let last = timestamp(&socket)?.wrapping_add(SLACK_MS);
        let now = milliseconds();
        let span = now.wrapping_sub(self.began).saturating_add(2 * SLACK_MS);
        // With net.ipv4.tcp_timestamps=2 there is no hash.
        (!is_near(last, now)).then_some(SentSyn { tag: self.tag, last, span })
    }
}

/// A SYN whose timestamp was at most `span` before `last`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SentSyn {
    tag: Tag,
    last: u32,
    span: u32,
}

impl SentSyn {
    pub(super) fn tag(self) -> Tag {
        self.tag
    }
}

/// Has the kernel keep the SYN of each connection to this listener.
pub fn keep_syns(listener: impl AsFd) {
    if sys::int_option(&listener, IPPROTO_TCP, libc::TCP_SAVE_SYN) == Ok(0) {
        let _ = sys::set_int_option(&listener, IPPROTO_TCP, libc::TCP_SAVE_SYN, 1);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReceivedSyn {
    tag: Tag,
    timestamp: u32,
}

impl ReceivedSyn {
    /// The kernel gives a SYN out only once. `None` if it had no tag or no timestamp.
    pub fn take(socket: impl AsFd) -> Option<Self> {
        let mut headers = [0; 160];
        let length = sys::option(socket, IPPROTO_TCP, libc::TCP_SAVED_SYN, &mut headers).ok()?;
        Self::parse(&headers[..length])
    }

    pub(super) fn tag(self) -> Tag {
        self.tag
    }

    fn parse(ip: &[u8]) -> Option<Self> {
        let (ttl, tcp) = match *ip.first_chunk::<10>()? {
            [first @ 0x45..=0x4f, .., ttl, 6] => (ttl, ip.get(usize::from(first & 15) * 4..)?),
            [0x60..=0x6f, .., 6, hop_limit, _, _] => (hop_limit, ip.get(40..)?),
            _ => return None,
        };
        let mut options = tcp.get(20..usize::from(tcp.get(12)? >> 4) * 4)?;
        loop {
            options = match *options {
                [8, 10, a, b, c, d, ..] => {
                    let timestamp = u32::from_be_bytes([a, b, c, d]);
                    return Some(Self { tag: Tag::from_ttl(ttl)?, timestamp });
                }
                [1, ..] => &options[1..],
                [2..=255, length @ 2..=255, ..] => options.get(length.into()..)?,
                _ => return None,
            };
        }
    }
}

/// What a client says of its connection.
pub struct Claim {
    syn: SentSyn,
    client_port: u16,
    /// 0 where the timestamp's hash covers the ports. Older kernels hash only the two addresses,
    /// and NAT might give one socket the port of another, so there the client adds what the server
    /// must see unchanged.
    unchanged: u64,
}

impl Claim {
    const VERSION: u64 = 1;

    pub fn new(syn: SentSyn, client: SocketAddr, server: SocketAddr) -> Self {
        let unchanged = if hash_covers_ports() { 0 } else { digest(client, server) };
        Self { syn, client_port: client.port(), unchanged }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let numbers: Option<Vec<_>> =
            text.split('.').map(|n| u64::from_str_radix(n, 16).ok()).collect();
        let [Self::VERSION, ttl, port, last, span, unchanged] = numbers?[..] else { return None };
        let tag = Tag::from_ttl(ttl.try_into().ok()?)?;
        let syn = SentSyn { tag, last: last.try_into().ok()?, span: span.try_into().ok()? };
        Some(Self { syn, client_port: port.try_into().ok()?, unchanged })
    }

    pub fn is_of(&self, syn: ReceivedSyn, client_port: u16) -> bool {
        (self.syn.tag, self.client_port) == (syn.tag, client_port)
            && self.syn.last.wrapping_sub(syn.timestamp) <= self.syn.span
    }

    /// Whether no other socket could have made this claim, given the server's view of the addresses.
    pub fn is_certain(&self, client: SocketAddr, server: SocketAddr) -> bool {
        self.unchanged == 0 || self.unchanged == digest(client, server)
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { syn: SentSyn { tag, last, span }, client_port, unchanged } = self;
        let (version, ttl) = (Self::VERSION, tag.ttl());
        write!(f, "{version:x}.{ttl:x}.{client_port:x}.{last:x}.{span:x}.{unchanged:x}")
    }
}

/// The client's address, folded, and the server's port. Never 0.
fn digest(client: SocketAddr, server: SocketAddr) -> u64 {
    let bits = match client.ip() {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    ((bits ^ bits >> 48 ^ bits >> 96) as u64) << 16 | u64::from(server.port())
}

/// Compares the timestamps of two sockets that are each connected to itself.
fn hash_covers_ports() -> bool {
    let sample = || {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None).ok()?;
        net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).ok()?;
        // A reset on close leaves nothing in TIME_WAIT.
        net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).ok()?;
        let outcome = net::connect(&socket, &net::getsockname(&socket).ok()?);
        let offset = timestamp(&socket)?.wrapping_sub(milliseconds());
        matches!(outcome, Ok(()) | Err(Errno::INPROGRESS)).then_some(offset)
    };
    sample().zip(sample()).is_some_and(|(one, other)| !is_near(one, other))
}

fn timestamp(socket: impl AsFd) -> Option<u32> {
    sys::int_option(socket, IPPROTO_TCP, libc::TCP_TIMESTAMP).ok().map(c_int::cast_unsigned)
}

fn is_near(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).min(other.wrapping_sub(one)) < SAME_OFFSET_MS
}

fn milliseconds() -> u32 {
    let now = clock_gettime(ClockId::Monotonic);
    (now.tv_sec * 1000 + now.tv_nsec / 1_000_000) as u32
}
