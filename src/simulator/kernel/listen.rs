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
        // No two sockets have the same addresses, so an earlier one must have had its reset.
        self.find_socket(to, from).into_iter().for_each(|namesake| self.take_reset(namesake));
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

    /// The one that is connected from `local` to `peer`, unless it has been reset.
    pub fn find_socket(&mut self, local: SocketAddr, peer: SocketAddr) -> Option<FileId> {
        let is_it =
            |socket: &mut Socket| socket.local == local && socket.peer_address() == Ok(peer);
        (0..self.files.len()).map(FileId).find(|file| self.socket(*file).is_ok_and(is_it))
    }

    /// The caller must release the socket.
    pub fn accept(&mut self, listener: FileId) -> Result<FileId> {
        self.socket(listener)?.backlog.as_mut().ok_or(Errno::INVAL)?.pop_front().ok_or(Errno::AGAIN)
    }
}
