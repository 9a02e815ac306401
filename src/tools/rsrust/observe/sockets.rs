//! Finds a connection's addresses in the kernel's own tables, so that the library need not publish them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::RawFd;

use procfs::net::{TcpNetEntry, TcpState};
use procfs::process::{FDInfo, FDTarget};
use rsrust_status::Backlog;

use super::namespace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket {
    /// As ss(8) names it.
    pub state: &'static str,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// What the kernel holds.
    pub backlog: Backlog,
}

/// The sockets of each network namespace by inode, read once.
#[derive(Default)]
pub struct SocketTables(HashMap<Option<u64>, HashMap<u64, Socket>>);

impl SocketTables {
    /// `None` once the kernel has dropped the connection, as after a reset.
    pub fn find(&mut self, pid: u32, fd: RawFd) -> Option<Socket> {
        let FDTarget::Socket(inode) = FDInfo::from_raw_fd(pid.cast_signed(), fd).ok()?.target
        else {
            return None;
        };
        let table = self.0.entry(namespace::of_process(pid)).or_insert_with(|| {
            let process = procfs::process::Process::new(pid.cast_signed());
            let tables = process.iter().flat_map(|process| [process.tcp(), process.tcp6()]);
            tables.flatten().flatten().map(|entry| (entry.inode, Socket::from(&entry))).collect()
        });
        table.get(&inode).copied()
    }

    /// How many TCP sockets the process has.
    pub fn count(&mut self, pid: u32) -> usize {
        let descriptors = procfs::process::Process::new(pid.cast_signed()).and_then(|it| it.fd());
        descriptors.into_iter().flatten().flatten().filter_map(|it| self.find(pid, it.fd)).count()
    }
}

impl From<&TcpNetEntry> for Socket {
    fn from(entry: &TcpNetEntry) -> Self {
        let unmapped = |at: SocketAddr| SocketAddr::new(at.ip().to_canonical(), at.port());
        let state = match entry.state {
            TcpState::Established => "ESTAB",
            TcpState::SynSent => "SYN-SENT",
            TcpState::SynRecv | TcpState::NewSynRecv => "SYN-RECV",
            TcpState::FinWait1 => "FIN-WAIT-1",
            TcpState::FinWait2 => "FIN-WAIT-2",
            TcpState::TimeWait => "TIME-WAIT",
            TcpState::Close => "UNCONN",
            TcpState::CloseWait => "CLOSE-WAIT",
            TcpState::LastAck => "LAST-ACK",
            TcpState::Listen => "LISTEN",
            TcpState::Closing => "CLOSING",
        };
        let backlog = Backlog { unread: entry.rx_queue.into(), unsent: entry.tx_queue.into() };
        Self {
            state,
            local: unmapped(entry.local_address),
            peer: unmapped(entry.remote_address),
            backlog,
        }
    }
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
            assert_eq!(
                found,
                Some(Socket { state: "ESTAB", local, peer, backlog: Backlog::default() })
            );
        }
    }
}
