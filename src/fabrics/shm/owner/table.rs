//! Finds a TCP socket in /proc/net/tcp. The kernel prints every socket, so this is the slow way.

use std::ffi::CStr;
use std::net::{IpAddr, SocketAddr};

use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, read, retry_on_intr};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

const CHUNK: usize = 16 << 10;

/// The socket's state, inode and user.
pub fn look_up(source: SocketAddr, destination: SocketAddr) -> Result<(u8, u32, u32), Errno> {
    if is_foreign(source) {
        return Err(Errno::NOENT);
    }
    let key = |as_v6| format!(": {} {} ", spell(source, as_v6), spell(destination, as_v6));
    match source.is_ipv4().then(|| search(c"/proc/thread-self/net/tcp", &key(false))) {
        None | Some(Err(Errno::NOENT)) => search(c"/proc/thread-self/net/tcp6", &key(true)),
        Some(found) => found,
    }
}

/// Spares the search for a peer on another host.
fn is_foreign(mut address: SocketAddr) -> bool {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    address.set_port(0);
    net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
        .is_ok_and(|probe| net::bind(probe, &address) == Err(Errno::ADDRNOTAVAIL))
}

/// The kernel prints an address as native-endian 32-bit words.
fn spell(address: SocketAddr, as_v6: bool) -> String {
    let octets = match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let words = octets[if as_v6 { 0 } else { 12 }..].as_chunks().0.iter();
    let words: String = words.map(|word| format!("{:08X}", u32::from_ne_bytes(*word))).collect();
    format!("{words}:{:04X}", address.port())
}

fn search(path: &CStr, key: &str) -> Result<(u8, u32, u32), Errno> {
    let file = open(path, OFlags::CLOEXEC, Mode::empty())?;
    let mut text = Vec::new();
    text.try_reserve(CHUNK).map_err(|_| Errno::NOMEM)?;
    while retry_on_intr(|| read(&file, spare_capacity(&mut text)))? > 0 {
        let whole = text.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let lines = str::from_utf8(&text[..whole]).map_err(|_| Errno::BADMSG)?;
        if let Some((_, rest)) = lines.split_once(key) {
            return parse(rest).ok_or(Errno::BADMSG);
        }
        text.drain(..whole);
    }
    Err(Errno::NOENT)
}

fn parse(after_addresses: &str) -> Option<(u8, u32, u32)> {
    let mut fields = after_addresses.split_ascii_whitespace();
    let state = u8::from_str_radix(fields.next()?, 16).ok()?;
    let user = fields.nth(3)?.parse().ok()?;
    Some((state, fields.nth(1)?.parse().ok()?, user))
}
