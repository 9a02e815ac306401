//! How TCP connections come to be. The handshake takes no time.

use std::net::SocketAddr;

use rsrust_os::{Errno, Result};

use super::{FileId, Kernel};

impl Kernel {
    pub fn listen(&mut self, file: FileId) -> Result<SocketAddr> {
        let socket = self.socket(file)?;
        socket.backlog.get_or_insert_default();
        Ok(socket.local)
    }

    pub fn connect(&mut self, client: FileId, to: SocketAddr) -> Result<()> {
        let mut files = (0..self.files.len()).map(FileId);
        let listens = |file: &FileId| {
            self.socket(*file).is_ok_and(|socket| socket.local == to && socket.backlog.is_some())
        };
        let listener = files.find(listens).ok_or(Errno::CONNREFUSED)?;
        let server = self.create_socket(to.ip());
        self.tcp(server).local = to;
        for (own, other) in [(client, server), (server, client)] {
            let peer = Some((other, self.tcp(other).local));
            let socket = self.tcp(own);
            (socket.peer, socket.is_closed, socket.is_client) = (peer, false, own == client);
        }
        self.retain(server);
        self.tcp(listener).backlog.get_or_insert_default().push_back(server);
        self.wake(listener, libc::POLLIN);
        Ok(())
    }

    /// The caller must release the socket.
    pub fn accept(&mut self, listener: FileId) -> Result<FileId> {
        self.socket(listener)?.backlog.as_mut().ok_or(Errno::INVAL)?.pop_front().ok_or(Errno::AGAIN)
    }
}
