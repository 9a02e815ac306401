//! How TCP connections come to be. The handshake takes no time.

use std::net::SocketAddr;

use rsrust_os::{Errno, Result};

use super::tcp::Socket;
use super::{FileId, Kernel};

impl Kernel {
    pub fn listen(&mut self, file: FileId) -> Result<SocketAddr> {
        let socket = self.socket(file)?;
        socket.backlog.get_or_insert_default();
        Ok(socket.local)
    }

    pub fn connect(&mut self, client: FileId, meant: SocketAddr) -> Result<()> {
        let [from, to] = self.network.nat.translate([self.socket(client)?.local, meant]);
        let mut files = (0..self.files.len()).map(FileId);
        let listens = |file: &FileId| {
            self.socket(*file).is_ok_and(|socket| socket.local == to && socket.backlog.is_some())
        };
        let listener = files.find(listens).ok_or(Errno::CONNREFUSED)?;
        let server = self.create_socket(to.ip());
        self.tcp(server).local = to;
        for (own, peer) in [(client, Some((server, meant))), (server, Some((client, from)))] {
            let socket = self.tcp(own);
            (socket.peer, socket.is_closed, socket.is_client) = (peer, false, own == client);
        }
        self.note_syn([client, server], meant);
        self.retain(server);
        self.tcp(listener).backlog.get_or_insert_default().push_back(server);
        self.wake(listener, libc::POLLIN);
        Ok(())
    }

    /// Whether a socket is connected from `local` to `peer`, and has not been reset.
    pub fn has_socket(&mut self, local: SocketAddr, peer: SocketAddr) -> bool {
        let is_it =
            |socket: &mut Socket| socket.local == local && socket.peer_address() == Ok(peer);
        (0..self.files.len()).any(|file| self.socket(FileId(file)).is_ok_and(is_it))
    }

    /// The caller must release the socket.
    pub fn accept(&mut self, listener: FileId) -> Result<FileId> {
        self.socket(listener)?.backlog.as_mut().ok_or(Errno::INVAL)?.pop_front().ok_or(Errno::AGAIN)
    }
}
