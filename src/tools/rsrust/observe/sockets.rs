//! Finds a connection's addresses in the kernel's own tables, so that the library need not publish them.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::path::PathBuf;

/// The kernel's TCP states from 1 up, as ss(8) names them.
const STATES: [&str; 11] = [
    "ESTAB",
    "SYN-SENT",
    "SYN-RECV",
    "FIN-WAIT-1",
    "FIN-WAIT-2",
    "TIME-WAIT",
    "UNCONN",
    "CLOSE-WAIT",
    "LAST-ACK",
    "LISTEN",
    "CLOSING",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket {
    pub state: &'static str,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

/// The sockets of each network namespace by inode, read once.
#[derive(Default)]
pub struct SocketTables(HashMap<PathBuf, HashMap<u64, Socket>>);

impl SocketTables {
    /// `None` once the kernel has dropped the connection, as after a reset.
    pub fn find(&mut self, pid: u32, fd: RawFd) -> Option<Socket> {
        let target = fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?;
        let inode = target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
        let namespace = fs::read_link(format!("/proc/{pid}/ns/net")).unwrap_or_default();
        let table = self.0.entry(namespace).or_insert_with(|| {
            let read =
                |name| fs::read_to_string(format!("/proc/{pid}/net/{name}")).unwrap_or_default();
            (read("tcp") + &read("tcp6")).lines().filter_map(parse_line).collect()
        });
        table.get(&inode).copied()
    }
}

fn parse_line(line: &str) -> Option<(u64, Socket)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let &[_, local, peer, state, _, _, _, _, _, inode] = fields.first_chunk()?;
    let state = STATES.get(usize::from_str_radix(state, 16).ok()?.checked_sub(1)?)?;
    let socket = Socket { state, local: parse_address(local)?, peer: parse_address(peer)? };
    Some((inode.parse().ok()?, socket))
}

/// The kernel prints the address as native-endian 32-bit words.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn addresses_agree_with_the_sockets_own() {
        for loopback in ["127.0.0.1:0", "[::1]:0"] {
            let listener = TcpListener::bind(loopback).unwrap();
            let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (local, peer) = (stream.local_addr().unwrap(), stream.peer_addr().unwrap());
            let found = SocketTables::default().find(std::process::id(), stream.as_raw_fd());
            assert_eq!(found, Some(Socket { state: "ESTAB", local, peer }));
        }
    }
}
