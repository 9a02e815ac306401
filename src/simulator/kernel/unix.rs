//! A stand-in for Unix sockets, whose messages are a label and a file, or else bytes.

use std::collections::VecDeque;
use std::net::SocketAddr;

use rsrust_os::{Errno, Result};

use super::{FileId, Kernel, Kind};

/// The client's and the server's address of a TCP connection.
type Name = [SocketAddr; 2];

#[derive(Default)]
pub struct Unix {
    /// A listener has a name, and its messages are the calls that wait.
    name: Option<Name>,
    peer: Option<FileId>,
    has_hung_up: bool,
    messages: VecDeque<(u64, FileId)>,
    /// They come before any file.
    packets: VecDeque<Vec<u8>>,
}

impl Unix {
    /// Each message with a file has a label of eight bytes.
    pub fn unread(&self) -> usize {
        self.messages.len() * size_of::<u64>()
    }

    pub(super) fn is_readable(&self) -> bool {
        self.has_hung_up || !self.messages.is_empty() || !self.packets.is_empty()
    }
}

impl Kernel {
    fn unix(&mut self, file: FileId) -> Result<&mut Unix> {
        match self.kind(file) {
            Kind::Unix(socket) => Ok(socket),
            _ => Err(Errno::NOTSOCK),
        }
    }

    pub fn create_unix_pair(&mut self) -> [FileId; 2] {
        let ends = [0, 1].map(|offset| FileId(self.files.len() + offset));
        [ends[1], ends[0]]
            .map(|peer| self.create(Kind::Unix(Unix { peer: Some(peer), ..Unix::default() })))
    }

    pub fn listen_at_name(&mut self, name: Name) -> Result<FileId> {
        if self.listener(name).is_some() {
            return Err(Errno::ADDRINUSE);
        }
        Ok(self.create(Kind::Unix(Unix { name: Some(name), ..Unix::default() })))
    }

    pub fn dial_name(&mut self, name: Name) -> Result<FileId> {
        let listener = self.listener(name).ok_or(Errno::CONNREFUSED)?;
        let [caller, answerer] = self.create_unix_pair();
        self.enqueue(listener, 0, answerer).map(|()| caller)
    }

    fn listener(&self, name: Name) -> Option<FileId> {
        let has_name = |kind: &Kind| matches!(kind, Kind::Unix(unix) if unix.name == Some(name));
        self.files.iter().position(|file| has_name(&file.kind)).map(FileId)
    }

    pub fn send_file(&mut self, socket: FileId, label: u64, content: FileId) -> Result<()> {
        let socket = self.unix(socket)?;
        let peer = socket.peer.filter(|_| !socket.has_hung_up).ok_or(Errno::PIPE)?;
        self.enqueue(peer, label, content)
    }

    pub fn send_packet(&mut self, socket: FileId, bytes: &[u8]) -> Result<usize> {
        let socket = self.unix(socket)?;
        let peer = socket.peer.filter(|_| !socket.has_hung_up).ok_or(Errno::PIPE)?;
        self.unix(peer)?.packets.push_back(bytes.to_vec());
        self.wake(peer, libc::POLLIN);
        Ok(bytes.len())
    }

    pub fn receive_packet(&mut self, socket: FileId, is_peek: bool) -> Result<Vec<u8>> {
        let socket = self.unix(socket)?;
        let packet =
            if is_peek { socket.packets.front().cloned() } else { socket.packets.pop_front() };
        packet.or(socket.has_hung_up.then(Vec::new)).ok_or(Errno::AGAIN)
    }

    /// The next message's bytes, and whether they are the last before some files.
    pub fn peek_packet(&mut self, socket: FileId) -> Result<(Vec<u8>, bool)> {
        let unix = self.unix(socket)?;
        let has_files = unix.packets.len() == 1 && !unix.messages.is_empty();
        self.receive_packet(socket, true).map(|bytes| (bytes, has_files))
    }

    /// The caller must release the file.
    pub fn receive_file(&mut self, socket: FileId, is_peek: bool) -> Result<(u64, FileId)> {
        let socket = self.unix(socket)?;
        let none = if socket.has_hung_up { Errno::BADMSG } else { Errno::AGAIN };
        let message = *socket.messages.front().ok_or(none)?;
        if is_peek {
            self.retain(message.1);
        } else {
            socket.messages.pop_front();
        }
        Ok(message)
    }

    fn enqueue(&mut self, socket: FileId, label: u64, content: FileId) -> Result<()> {
        self.unix(socket)?.messages.push_back((label, content));
        self.retain(content);
        self.wake(socket, libc::POLLIN);
        Ok(())
    }

    pub(super) fn close_unix(&mut self, socket: FileId) {
        let Unix { peer, messages, .. } = std::mem::take(self.unix(socket).expect("a Unix socket"));
        messages.into_iter().for_each(|(_, file)| self.release(file));
        if let Some(peer) = peer {
            self.unix(peer).expect("a Unix socket").has_hung_up = true;
            self.wake(peer, libc::POLLIN);
        }
    }
}
