//! Checked messages, and the kernel's word on which path they took.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use crate::endpoint::wait_for;

/// A prime, so that no ring's size is a multiple of it.
const PERIOD: usize = 262_139;
pub const MESSAGE: usize = 500;
/// Round trips that make a connection busy, with some to spare for setting its lane up.
pub const BUSY_ROUNDS: u64 = 24;

/// Every stream's bytes from `offset`; at most [`PERIOD`] of them.
pub fn pattern(offset: u64, len: usize) -> &'static [u8] {
    static TWO_PERIODS: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut period = vec![0; PERIOD];
        fastrand::Rng::with_seed(0).fill(&mut period);
        period.repeat(2)
    });
    &TWO_PERIODS[(offset % PERIOD as u64) as usize..][..len]
}

pub fn say(mut socket: &TcpStream, number: u64) -> io::Result<()> {
    socket.write_all(pattern(number, MESSAGE))
}

pub fn hear(mut socket: &TcpStream, number: u64) -> io::Result<()> {
    let mut message = [0; MESSAGE];
    socket.read_exact(&mut message)?;
    assert!(message == pattern(number, MESSAGE), "message {number} is wrong");
    Ok(())
}

pub fn exchange(socket: &TcpStream, number: u64) -> io::Result<()> {
    say(socket, number)?;
    hear(socket, number)
}

/// Trades messages until both ends have received one that went round TCP.
pub fn reach_lane(mut socket: &TcpStream) {
    let mut round = || {
        let before = tcp_bytes_received(socket);
        // The peer can be one message ahead, so the second one is sent after `before`.
        (0..2).try_for_each(|number| exchange(socket, number))?;
        let own = u8::from(tcp_bytes_received(socket) - before < MESSAGE as u64);
        let mut peers = [0];
        socket.write_all(&[own])?;
        socket.read_exact(&mut peers).map(|()| own & peers[0] == 1)
    };
    wait_for("a lane", || (0..BUSY_ROUNDS).any(|_| round().expect("a round trip")).then_some(()));
}

/// `tcpi_bytes_received`
#[allow(unsafe_code)]
pub fn tcp_bytes_received(socket: &TcpStream) -> u64 {
    let mut info = [0_u64; 17];
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: `len` is the size of the buffer.
    let status = unsafe {
        libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, info.as_mut_ptr().cast(), &mut len)
    };
    assert_eq!(status, 0, "TCP_INFO");
    info[16]
}
