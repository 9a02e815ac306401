//! The lane protocols, free of I/O and of clocks.
//!
//! A lane runs beside a TCP connection, and a stream may use both in turn. Every run of lane
//! bytes names the TCP offset at which it belongs, so the receiver merges the two in order.
//!
//! - [`claim`], [`gate`], [`ring`] and [`segment`]: the lanes in shared memory.
//! - [`link`] and [`switch`]: the lanes on an RDMA stream.
//! - [`greeting`] and [`resume`]: both.
#![forbid(unsafe_code)]

pub mod claim;
pub mod exchange;
pub mod gate;
pub mod greeting;
pub mod link;
pub mod resume;
pub mod ring;
pub mod segment;
pub mod switch;

/// Of all that two peers exchange. With any other, a connection stays on TCP.
pub const VERSION: u8 = 7;

/// The peer broke the protocol. The connection must be reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// The receiver's knowledge of the TCP path.
///
/// `known` must be learnt *before* the lane is inspected: only then is every lane byte that
/// precedes it certain to be visible.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TcpView {
    /// Bytes taken from the TCP socket.
    pub read: u64,
    /// Bytes known to have been put into it.
    pub known: u64,
}

impl TcpView {
    /// What comes next if the lane has nothing earlier.
    pub fn next(self) -> Next {
        match self.known.saturating_sub(self.read) {
            0 => Next::Nothing,
            waiting => Next::Tcp(waiting),
        }
    }
}

/// Where the next bytes of the stream are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// This many are on the lane.
    Lane(usize),
    /// No more than this many may be taken from TCP.
    Tcp(u64),
    Nothing,
}
