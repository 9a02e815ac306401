//! How the two ends of a TCP connection on one host find each other. Nothing here blocks.

use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;

use rsrust_shm::folder::Name;
pub use rsrust_shm::folder::Place;
pub use rsrust_shm::rendezvous::{Caller, Offer, Peer};
use rsrust_status::{Failure, Reason, Step};

use super::descriptors::Descriptors;

type Socket<O> = Exposed<O, <O as Descriptors>::Transient>;

/// In one network namespace they meet as [`rsrust_shm::rendezvous`] describes, and between two as
/// [`rsrust_shm::folder`] does.
pub trait Rendezvous: Descriptors + Sized {
    /// Whether a socket in this network namespace is connected from `peer` to `local`.
    fn is_same_host(local: SocketAddr, peer: SocketAddr) -> bool;
    /// For a peer in this namespace: whether it is known to have closed its socket.
    fn has_peer_closed(local: SocketAddr, peer: SocketAddr) -> bool;
    /// Whether packets to `peer` leave by a veth or a bridge.
    fn is_behind_virtual_link(peer: IpAddr) -> bool;

    fn listen(client: SocketAddr, server: SocketAddr) -> Result<Socket<Self>, Failure>;
    /// The reason is `PlainPeer` if nobody listens.
    fn dial(client: SocketAddr, server: SocketAddr) -> Result<Socket<Self>, Failure>;
    /// Removes the names that killed processes have left.
    fn sweep_folder(folder: &Path);
    /// With the inode of its file.
    fn listen_in(folder: &Path, place: Place) -> Result<(Socket<Self>, Name, u64), Failure>;
    /// As [`Self::dial`], with the inode of the listener's file. A `shunned` one counts as absent.
    fn dial_in(
        folder: &Path,
        place: Place,
        shunned: Option<u64>,
    ) -> Result<(Socket<Self>, u64), Failure>;
    /// Takes a waiting call from anyone, if there is one.
    fn answer(listener: RawFd) -> Result<Option<Socket<Self>>, Failure>;
    fn identify(call: RawFd) -> Result<Peer, Failure>;
    /// Checks the caller against the owner of the socket that is connected from `peer` to `local`.
    fn vouch(caller: Peer, local: SocketAddr, peer: SocketAddr) -> Result<Caller, Failure>;
    /// Whether the other end of the call is root, or the user that made `socket`.
    fn is_from_maker(call: RawFd, socket: RawFd) -> bool;

    fn offer(call: RawFd, bytes: &[u8], offer: Offer<RawFd>) -> Result<(), Failure>;
    /// The length of the next message once it has come, and whether it has files. It stays queued.
    fn peek_call(call: RawFd, into: &mut [u8]) -> Result<Option<(usize, bool)>, Failure>;
    /// The files of a message that has come.
    fn take_offer(call: RawFd) -> Result<Offer<Self::Transient>, Failure>;

    /// Closes a listener or a call. That never waits for a file which a stranger has attached.
    fn hang_up(socket: impl AsRawFd);
}

/// A listener or a call, which anyone may have reached. It [hangs up](Rendezvous::hang_up) on drop.
pub struct Exposed<O: Rendezvous, Fd: AsRawFd>(Option<Fd>, PhantomData<fn() -> O>);

impl<O: Rendezvous, Fd: AsRawFd> Exposed<O, Fd> {
    pub fn new(socket: Fd) -> Self {
        Self(Some(socket), PhantomData)
    }

    /// Lets it outlive the program's call.
    pub fn hide(mut self) -> Result<Exposed<O, O::Hidden>, Failure> {
        let hidden = O::hide(self.as_raw_fd()).map_err(|errno| {
            Failure::new(Step::Listen, errno.raw_os_error()).because(Reason::Descriptors)
        })?;
        self.0 = None;
        Ok(Exposed::new(hidden))
    }
}

impl<O: Rendezvous, Fd: AsRawFd> AsRawFd for Exposed<O, Fd> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_ref().map_or(-1, AsRawFd::as_raw_fd)
    }
}

impl<O: Rendezvous, Fd: AsRawFd> Drop for Exposed<O, Fd> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(O::hang_up);
    }
}
