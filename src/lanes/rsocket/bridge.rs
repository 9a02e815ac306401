//! Copies both ways between an rsocket stream and our end of a loopback connection.

use std::os::fd::{AsRawFd, RawFd};

use libc::{POLLIN, POLLOUT, pollfd};
use rsrust_os::{Buffers, Errno, Os, Queue, Stream, Wire};
use rustix::net::Shutdown;

use crate::budget::{Budget, Grant};

/// Our end. It resets the program's end when it closes, unless the stream ended properly.
pub fn own_end<O: Os>(socket: RawFd) -> rsrust_os::Result<O::Hidden> {
    O::reset_on_close(socket);
    O::set_option(socket, libc::IPPROTO_TCP, libc::TCP_NODELAY, [1]);
    O::hide(socket)
}

pub struct Bridge<O: Os> {
    stream: Box<O::Stream>,
    /// `None` until the program's connect has made it.
    socket: Option<O::Hidden>,
    /// The stream has failed, or its call has ended.
    cut: bool,
    /// The program has sent its last byte.
    program_done: bool,
    /// The program takes no more bytes.
    program_gone: bool,
    /// The program has been given its end of file.
    peer_done: bool,
    disconnecting: bool,
    _grant: Grant,
}

impl<O: Os> Bridge<O> {
    pub fn new(stream: Box<O::Stream>, socket: Option<O::Hidden>, budget: &Budget) -> Self {
        let _grant = budget.overdraw(stream.sizes().locked_bytes());
        Self {
            stream,
            socket,
            cut: false,
            program_done: false,
            program_gone: false,
            peer_done: false,
            disconnecting: false,
            _grant,
        }
    }

    pub fn attach(&mut self, socket: O::Hidden) {
        self.socket = Some(socket);
    }

    pub fn cut(&mut self) {
        if !std::mem::replace(&mut self.cut, true) {
            self.stream.abort();
        }
    }

    /// A number that changes while bytes move.
    pub fn progress(&self) -> u64 {
        self.stream.confirmed() + self.stream.sent() + self.stream.consumed()
    }

    /// This process is leaving. Returns whether the program, or a relative, may still have been
    /// using the connection.
    pub fn wind_up(&mut self) -> bool {
        self.program_gone = self.program_done;
        !self.program_done
    }

    pub fn is_flushed(&self) -> bool {
        self.cut || self.stream.is_settled() && self.stream.send_room() > 0
    }

    /// What to wait for: the socket, and the completion channel.
    pub fn awaits(&self) -> [pollfd; 2] {
        let can_send = !self.program_done && self.stream.send_room() > 0;
        let can_deliver = !self.program_gone && self.stream.received() > self.stream.consumed();
        let events = if can_send { POLLIN } else { 0 } | if can_deliver { POLLOUT } else { 0 };
        let socket = self.socket.as_ref().filter(|_| events != 0).map_or(-1, AsRawFd::as_raw_fd);
        let channel = if self.cut || self.socket.is_none() { -1 } else { self.stream.channel() };
        [
            pollfd { fd: socket, events, revents: 0 },
            pollfd { fd: channel, events: POLLIN, revents: 0 },
        ]
    }

    /// Whether only a timer can tell when it is finished.
    pub fn is_dying(&self) -> bool {
        self.cut || self.stream.peer_disconnected()
    }

    /// Moves what it can. Returns false once the bridge is finished.
    pub fn step(&mut self) -> bool {
        let Some(fd) = self.socket.as_ref().map(AsRawFd::as_raw_fd) else { return true };
        self.stream.drain_events();
        self.stream.arm();
        if self.stream.pump().is_err() {
            self.cut();
        }
        self.deliver(fd);
        self.collect(fd);
        if self.is_dying() {
            // A reset, unless the peer ended its stream properly, but only after the last bytes.
            let delivered = self.stream.received() == self.stream.consumed()
                && O::queued(fd, Queue::Unacknowledged).unwrap_or(0) == 0;
            return !self.program_gone && !delivered;
        }
        if self.program_gone || self.program_done && self.peer_done {
            if !std::mem::replace(&mut self.disconnecting, true) {
                self.stream.disconnect();
                self.stream.flush();
            }
            return !self.stream.is_settled();
        }
        true
    }

    fn deliver(&mut self, fd: RawFd) {
        while !self.program_gone && self.stream.received() > self.stream.consumed() {
            let mut piece = [0; 32 << 10];
            let length = self.stream.peek(0, &mut piece);
            match O::put(fd, &piece[..length]) {
                Ok(bytes) => self.stream.consume(bytes),
                Err(Errno::AGAIN) => return,
                Err(_) => self.program_gone = true,
            }
        }
        let has_all = self.stream.received() == self.stream.consumed();
        if has_all && self.stream.peer_shut_down() && !std::mem::replace(&mut self.peer_done, true)
        {
            let _ = O::shutdown(fd, Shutdown::Write);
            O::set_option(fd, libc::SOL_SOCKET, libc::SO_LINGER, [0, 0]);
        }
    }

    fn collect(&mut self, fd: RawFd) {
        if self.program_done || self.is_dying() {
            return;
        }
        let mut last = Err(Errno::AGAIN);
        self.stream.send_with(usize::MAX, |room| {
            last = Buffers::over(room, |into| O::take(fd, into, usize::MAX));
            last.unwrap_or(0)
        });
        match last {
            Ok(1..) | Err(Errno::AGAIN) => {}
            Ok(0) => {
                self.program_done = true;
                self.stream.shutdown_write();
            }
            Err(_) => (self.program_done, self.program_gone) = (true, true),
        }
        self.stream.flush();
    }
}
