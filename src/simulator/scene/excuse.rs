//! Why one connection may fail without the library being at fault, and with which errors.

use rsrust_os::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// Every process on one side was killed, which on TCP can be a reset too.
    PeerKilled,
    /// A relay, the owner of an RDMA lane, or a process that was starting a relay, was killed.
    KeeperKilled,
    /// One of the last two was stopped for so long that its relatives gave up.
    KeeperStopped,
    /// A holder had no memory or no descriptor with which to pass bytes on.
    Shortage,
    /// The library missed a fork.
    UnseenFork,
    /// A stock peer's bridge ends with its process's service thread.
    BridgeEnded,
    /// It may get no lane in `require` mode, and then fails with the errno of the step that did.
    LaneRequired,
}

impl Excuse {
    /// A reset shows once. A send then gives EPIPE, and a receive that the library does not see gives
    /// ENOTCONN if the library has had the error from the kernel.
    pub fn covers(self, errno: Errno) -> bool {
        self == Self::LaneRequired
            || [Errno::CONNRESET, Errno::PIPE, Errno::NOTCONN].contains(&errno)
    }
}
