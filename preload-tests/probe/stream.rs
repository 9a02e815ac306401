//! Loops over socket calls, whose results do not depend on how the stream was cut up.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use libc::{
    EAGAIN, EINTR, F_SETFL, FIONREAD, MSG_DONTWAIT, O_NONBLOCK, SO_LINGER, SOL_SOCKET, linger,
};

use crate::data::{Data, KIB, pattern_at};
use crate::sys::{Errno, Fd, LONG, OUT, Result};

const CHUNK: usize = 64 * KIB;

/// The test's time limit bounds the wait.
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_millis(1));
    }
}

impl Fd {
    pub fn listen_at(self, address: SocketAddr) -> SocketAddr {
        self.bind(address).and_then(|_| self.listen()).and_then(|_| self.local_address()).unwrap()
    }

    pub fn connected_to(address: SocketAddr) -> Fd {
        let socket = Fd::tcp_socket(address, 0);
        socket.connect(address).unwrap();
        socket
    }

    pub fn make_nonblocking(self) {
        self.fcntl(F_SETFL, O_NONBLOCK).unwrap();
    }

    pub fn set_linger(self, seconds: c_int) {
        self.set_option(SOL_SOCKET, SO_LINGER, linger { l_onoff: 1, l_linger: seconds }).unwrap();
    }

    /// Closes with a reset.
    pub fn abort(self) {
        self.set_linger(0);
        self.close().unwrap();
    }

    pub fn unread(self) -> usize {
        self.ioctl(FIONREAD, 0).unwrap() as usize
    }

    /// Does not sleep in a socket call, so that the bytes arrive with nobody waiting for them.
    pub fn await_unread(self, length: usize) {
        wait_until(|| self.unread() >= length);
    }

    pub fn await_event(self, event: c_int) {
        wait_until(|| self.poll(event, LONG).unwrap().0 & event != 0);
    }

    pub fn tcp_bytes_during(self, work: impl FnOnce()) -> usize {
        let before = self.bytes_received_over_tcp();
        work();
        (self.bytes_received_over_tcp() - before) as usize
    }

    #[track_caller]
    pub fn send_all(self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.write(bytes) {
                Err(Errno(EINTR)) => {}
                Err(Errno(EAGAIN)) => self.await_event(OUT),
                sent => bytes = &bytes[sent.unwrap()..],
            }
        }
    }

    /// Sends the pattern until `send` fails. Returns how much went, which depends on buffer sizes.
    pub fn send_until_error(self, flags: c_int) -> (usize, Errno) {
        let mut total = 0;
        loop {
            match self.send(&pattern_at(total, CHUNK), flags) {
                Ok(sent) => total += sent,
                Err(errno) => return (total, errno),
            }
        }
    }

    /// Sends the pattern until the connection takes no more, and returns how much went.
    pub fn fill(self) -> usize {
        let (sent, errno) = self.send_until_error(MSG_DONTWAIT);
        assert_eq!(errno, Errno(EAGAIN));
        sent
    }

    #[track_caller]
    pub fn recv_exactly(self, length: usize) -> Data {
        let (data, end) = self.read_up_to(length);
        assert!(data.0.len() == length, "{end:?} after {} of {length} bytes", data.0.len());
        data
    }

    /// Returns the bytes, and whether they ended in end of file or an error.
    pub fn read_to_end(self) -> (Data, Result<()>) {
        self.read_up_to(usize::MAX)
    }

    fn read_up_to(self, length: usize) -> (Data, Result<()>) {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            match self.read(CHUNK.min(length - bytes.len())) {
                Ok(Data(part)) if part.is_empty() => break,
                Ok(Data(part)) => bytes.extend(part),
                Err(Errno(EINTR)) => {}
                Err(errno) => return (Data(bytes), Err(errno)),
            }
        }
        (Data(bytes), Ok(()))
    }

    pub fn echo_to_end(self) {
        while let Some(Data(part)) =
            Some(self.read(CHUNK).unwrap()).filter(|part| !part.0.is_empty())
        {
            self.send_all(&part);
        }
    }
}
