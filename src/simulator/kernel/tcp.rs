//! TCP, as a program sees it: bounded queues, delay, half-close, and resets.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDHUP};
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{Errno, Result};
use rsrust_status::Role;

use super::epoll::ANY_EVENT;
use super::headers::Headers;
use super::{FileId, Kernel, Kind, Timer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Options {
    pub nodelay: i32,
    pub cork: i32,
    pub linger: [i32; 2],
    pub receive_timeout: Nanos,
    pub send_timeout: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flag {
    Unsent,
    Queued,
    Delivered,
}

/// The counts of TCP_INFO, TIOCOUTQ and FIONREAD.
#[derive(Debug)]
pub struct Progress {
    pub acknowledged: i64,
    pub unacknowledged: i64,
    pub received: i64,
    pub unread: i64,
}

pub struct Socket {
    pub local: SocketAddr,
    pub options: Options,
    pub error: Option<Errno>,
    pub headers: Headers,
    /// A listener's connections, which have not been accepted yet.
    pub(super) backlog: Option<VecDeque<FileId>>,
    pub(super) peer: Option<(FileId, SocketAddr)>,
    /// Not yet, or no longer, connected.
    pub(super) is_closed: bool,
    pub(super) is_client: bool,
    capacity: usize,
    pub send_capacity: usize,
    unsent: VecDeque<u8>,
    unread: VecDeque<u8>,
    written: i64,
    read: i64,
    fin: Flag,
    reset: Flag,
    has_peers_fin: bool,
    is_read_shut: bool,
    is_write_shut: bool,
    /// Someone found it full, and so wants to hear when it no longer is.
    awaits_room: bool,
    is_delivery_due: bool,
}

impl Socket {
    pub fn unread(&self) -> usize {
        self.unread.len()
    }

    /// A FIN counts as a byte.
    pub fn unacknowledged(&self) -> usize {
        self.unsent.len() + usize::from(self.fin == Flag::Queued)
    }

    pub fn peer_address(&self) -> Result<SocketAddr> {
        self.peer.filter(|_| !self.is_closed).map(|(_, address)| address).ok_or(Errno::NOTCONN)
    }

    pub fn accepted_from(&self) -> Result<SocketAddr> {
        self.peer.map(|(_, address)| address).ok_or(Errno::NOTCONN)
    }

    /// `None` unless it is established.
    pub fn role(&self) -> Option<Role> {
        let is_established = !self.is_closed && !self.has_peers_fin && self.fin == Flag::Unsent;
        is_established.then_some(if self.is_client { Role::Client } else { Role::Server })
    }

    pub fn progress(&self) -> Progress {
        let flags = i64::from(self.is_client) + i64::from(self.fin != Flag::Unsent);
        let (unacknowledged, unread) = (self.unacknowledged() as i64, self.unread() as i64);
        let acknowledged = self.written + flags - unacknowledged;
        let received = self.read + unread + i64::from(self.has_peers_fin);
        Progress { acknowledged, unacknowledged, received, unread }
    }

    pub(super) fn poll(&mut self) -> i16 {
        if let Some(backlog) = &self.backlog {
            return if backlog.is_empty() { 0 } else { POLLIN };
        }
        let is_writable = self.is_write_shut || self.has_room();
        self.awaits_room |= !is_writable;
        [
            (!self.unread.is_empty(), POLLIN),
            (self.is_read_shut, POLLIN | POLLRDHUP),
            (is_writable, POLLOUT),
            (self.is_closed || self.is_read_shut && self.is_write_shut, POLLHUP),
            (self.error.is_some() || !self.headers.looped.is_empty(), POLLERR),
        ]
        .into_iter()
        .fold(0, |all, (holds, events)| if holds { all | events } else { all })
    }

    pub fn can_send(&self, len: usize) -> bool {
        let is_open = self.error.is_none() && !self.is_write_shut && !self.is_closed;
        is_open && self.unsent.len() + len <= self.send_capacity
    }

    /// A third of the buffer must be free.
    fn has_room(&self) -> bool {
        3 * self.unsent.len() <= 2 * self.send_capacity
    }

    /// Why a receive finds no bytes.
    fn ending(&mut self) -> Result<()> {
        match self.error.take_if(|_| !self.has_peers_fin) {
            Some(errno) => Err(errno),
            None if self.is_read_shut => Ok(()),
            None => Err(if self.is_closed { Errno::NOTCONN } else { Errno::AGAIN }),
        }
    }
}

impl Kernel {
    pub fn socket(&mut self, file: FileId) -> Result<&mut Socket> {
        match self.kind(file) {
            Kind::Tcp(socket) => Ok(socket),
            _ => Err(Errno::NOTSOCK),
        }
    }

    pub(super) fn tcp(&mut self, file: FileId) -> &mut Socket {
        self.socket(file).expect("a TCP socket")
    }

    /// It is bound to a port that no other has had.
    pub fn create_socket(&mut self, host: IpAddr) -> FileId {
        let options = Options {
            nodelay: 0,
            cork: 0,
            linger: [0; 2],
            receive_timeout: NEVER,
            send_timeout: NEVER,
        };
        self.create(Kind::Tcp(Box::new(Socket {
            local: SocketAddr::new(host, 10_000 + self.files.len() as u16),
            options,
            error: None,
            headers: Headers::default(),
            backlog: None,
            peer: None,
            is_closed: true,
            is_client: false,
            capacity: self.network.buffer,
            send_capacity: self.network.buffer,
            unsent: VecDeque::new(),
            unread: VecDeque::new(),
            written: 0,
            read: 0,
            fin: Flag::Unsent,
            reset: Flag::Unsent,
            has_peers_fin: false,
            is_read_shut: false,
            is_write_shut: false,
            awaits_room: false,
            is_delivery_due: false,
        })))
    }

    pub fn send(&mut self, file: FileId, bytes: &[u8]) -> Result<usize> {
        let mut sent = 0;
        loop {
            let socket = self.socket(file)?;
            if socket.error.is_some() || socket.is_write_shut || socket.is_closed {
                let failure = || socket.error.take().unwrap_or(Errno::PIPE);
                return Some(sent).filter(|sent| *sent > 0).ok_or_else(failure);
            }
            let room = (socket.send_capacity - socket.unsent.len()).min(bytes.len() - sent);
            if room == 0 {
                socket.awaits_room |= sent < bytes.len();
                return if sent > 0 || bytes.is_empty() { Ok(sent) } else { Err(Errno::AGAIN) };
            }
            socket.unsent.extend(&bytes[sent..][..room]);
            socket.written += room as i64;
            sent += room;
            self.transmit(file);
        }
    }

    pub fn send_window(&mut self, file: FileId) -> Result<usize> {
        let (peer, _) = self.socket(file)?.peer.ok_or(Errno::NOTCONN)?;
        let [sender, receiver] = self.two_sockets(file, peer);
        Ok((receiver.capacity - receiver.unread.len()).saturating_sub(sender.unsent.len()))
    }

    /// Up to `limit` bytes; none at the end of the stream.
    pub fn receive(&mut self, file: FileId, limit: usize, is_peek: bool) -> Result<Vec<u8>> {
        let socket = self.socket(file)?;
        if socket.unread.is_empty() {
            return socket.ending().map(|()| Vec::new());
        }
        let len = limit.min(socket.unread.len());
        let bytes = socket.unread.make_contiguous()[..len].to_vec();
        if !is_peek {
            socket.unread.drain(..len);
            socket.read += len as i64;
            socket.peer.into_iter().for_each(|(peer, _)| self.transmit(peer));
        }
        Ok(bytes)
    }

    pub fn shutdown(&mut self, file: FileId, read: bool, write: bool) -> Result<()> {
        let socket = self.socket(file)?;
        let was_closed = socket.is_closed;
        socket.is_read_shut |= read;
        socket.is_write_shut |= write;
        if write && !was_closed && socket.fin == Flag::Unsent {
            socket.fin = Flag::Queued;
            self.transmit(file);
        }
        self.wake(file, ANY_EVENT);
        if was_closed { Err(Errno::NOTCONN) } else { Ok(()) }
    }

    /// Connects to AF_UNSPEC.
    pub fn disconnect(&mut self, file: FileId) -> Result<()> {
        let socket = self.socket(file)?;
        if !socket.is_closed {
            (socket.reset, socket.error) = (Flag::Queued, Some(Errno::CONNRESET));
        }
        (socket.unsent, socket.unread, socket.written, socket.read) = Default::default();
        (socket.has_peers_fin, socket.is_read_shut, socket.is_write_shut) = Default::default();
        (socket.is_closed, socket.fin) = (true, Flag::Unsent);
        self.wake(file, ANY_EVENT);
        self.transmit(file);
        Ok(())
    }

    pub(super) fn close_socket(&mut self, file: FileId) {
        for unaccepted in self.tcp(file).backlog.take().into_iter().flatten() {
            let _ = self.disconnect(unaccepted);
            self.release(unaccepted);
        }
        let socket = self.tcp(file);
        if !socket.unread.is_empty() || socket.options.linger == [1, 0] {
            let _ = self.disconnect(file);
        } else {
            let _ = self.shutdown(file, true, true);
        }
    }

    fn transmit(&mut self, file: FileId) {
        let socket = self.tcp(file);
        let has_news = socket.unacknowledged() > 0 || socket.reset == Flag::Queued;
        if has_news && !std::mem::replace(&mut socket.is_delivery_due, true) {
            match self.network.delay {
                0 => self.deliver_segment(file),
                _ => self.after_a_delay(Timer::Segment(file)),
            }
        }
    }

    pub(super) fn deliver_segment(&mut self, file: FileId) {
        self.tcp(file).is_delivery_due = false;
        let Some((peer, _)) = self.tcp(file).peer else { return };
        self.retransmit_by_chance(file);
        let [sender, receiver] = self.two_sockets(file, peer);
        let refuses_bytes = receiver.is_read_shut && receiver.fin != Flag::Unsent;
        if sender.reset == Flag::Queued {
            sender.reset = Flag::Delivered;
            return self.take_reset(peer);
        } else if sender.is_closed {
            return;
        } else if receiver.is_closed || refuses_bytes && !sender.unsent.is_empty() {
            self.take_reset(peer);
            self.tcp(peer).reset = Flag::Queued;
            return self.transmit(peer);
        }
        let len = sender.unsent.len().min(receiver.capacity - receiver.unread.len());
        receiver.unread.extend(&sender.unsent.make_contiguous()[..len]);
        sender.unsent.drain(..len);
        let has_ended = sender.unsent.is_empty() && sender.fin == Flag::Queued;
        if has_ended {
            (sender.fin, receiver.has_peers_fin, receiver.is_read_shut) =
                (Flag::Delivered, true, true);
            let are_done = receiver.fin == Flag::Delivered;
            (sender.is_closed, receiver.is_closed) = (are_done, are_done);
        }
        let has_new_room = sender.awaits_room && sender.has_room();
        sender.awaits_room &= !has_new_room;
        let wakes = [(len > 0, peer, POLLIN), (has_new_room, file, POLLOUT)];
        let wakes = wakes.into_iter().chain([peer, file].map(|end| (has_ended, end, ANY_EVENT)));
        wakes.filter(|(is_due, ..)| *is_due).for_each(|(_, end, events)| self.wake(end, events));
    }

    pub(super) fn take_reset(&mut self, file: FileId) {
        let socket = self.tcp(file);
        if !socket.is_closed {
            let is_in_close_wait = socket.has_peers_fin && socket.fin == Flag::Unsent;
            socket.error = Some(if is_in_close_wait { Errno::PIPE } else { Errno::CONNRESET });
            (socket.is_closed, socket.is_read_shut, socket.is_write_shut) = (true, true, true);
            socket.unsent.clear();
            self.wake(file, ANY_EVENT);
        }
    }

    fn two_sockets(&mut self, one: FileId, other: FileId) -> [&mut Socket; 2] {
        let files = self.files.get_disjoint_mut([one.0, other.0]).expect("two files");
        files.map(|file| match &mut file.kind {
            Kind::Tcp(socket) => &mut **socket,
            _ => panic!("a socket's peer is a socket"),
        })
    }
}
