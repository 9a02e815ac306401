//! An in-memory stand-in for the rendezvous, which no stranger calls.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;

use rsrust_os::{Caller, Descriptors, Errno, Exposed, Offer, Peer, Place, Rendezvous};
use rsrust_shm::folder::Name;
use rsrust_status::{Failure, Reason, Step};

use super::descriptors::{FIRST_TRANSIENT, on_file};
use super::rings::failed;
use super::{Owned, Sim};
use crate::kernel::Kernel;
use crate::machine::{kernel, syscall};

type Socket = Exposed<Sim, Owned>;

fn next_file(socket: RawFd) -> Result<Option<Owned>, Failure> {
    match Sim::receive_descriptor(socket, false) {
        Ok((_, content)) => Ok(Some(content)),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(failed(Step::Accept)(errno)),
    }
}

/// It leaves the sequence number out, so that connections with the same port do meet.
fn name_of(place: Place) -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, place.client_port).into()
}

impl Rendezvous for Sim {
    fn is_same_host(local: SocketAddr, peer: SocketAddr) -> bool {
        local.ip() == peer.ip()
    }

    fn has_peer_closed(_: SocketAddr, _: SocketAddr) -> bool {
        false
    }

    fn is_behind_virtual_link(_: IpAddr) -> bool {
        kernel(|kernel| kernel.network.has_folder)
    }

    fn listen(client: SocketAddr, server: SocketAddr) -> Result<Socket, Failure> {
        let listener = syscall(format_args!("listen for {server}"), |kernel, process| {
            let file = kernel.listen_at_name([client, server])?;
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        });
        listener.map(Exposed::new).map_err(failed(Step::Bind))
    }

    fn dial(client: SocketAddr, server: SocketAddr) -> Result<Socket, Failure> {
        let call = syscall(format_args!("dial {client}"), |kernel, process| {
            // A name belongs to one network namespace.
            let is_reachable = client.ip() == server.ip();
            let file = if is_reachable {
                kernel.dial_name([client, server])?
            } else {
                Err(Errno::CONNREFUSED)?
            };
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        });
        call.map(Exposed::new).map_err(|errno| match failed(Step::Connect)(errno) {
            failure if errno == Errno::CONNREFUSED => failure.because(Reason::PlainPeer),
            failure => failure,
        })
    }

    fn sweep_folder(_: &Path) {}

    fn listen_in(_: &Path, place: Place) -> Result<(Socket, Name, u64), Failure> {
        Ok((Self::listen(name_of(place), name_of(place))?, Name::default(), 1))
    }

    /// Files have no inodes here, so none is shunned.
    fn dial_in(_: &Path, place: Place, _: Option<u64>) -> Result<(Socket, u64), Failure> {
        Ok((Self::dial(name_of(place), name_of(place))?, 1))
    }

    fn answer(listener: RawFd) -> Result<Option<Socket>, Failure> {
        Ok(next_file(listener)?.map(Exposed::new))
    }

    /// All of a side's processes pass for one, so that links are made early and looked for in vain too.
    fn identify(_: RawFd) -> Result<Peer, Failure> {
        Ok(Peer { process: 1, user: 1 })
    }

    fn vouch(_: Peer, _: SocketAddr, _: SocketAddr) -> Result<Caller, Failure> {
        Ok(if kernel(|kernel| kernel.network.has_one_user) {
            Caller::Trusted
        } else {
            Caller::Owner
        })
    }

    fn is_from_maker(_: RawFd, _: RawFd) -> bool {
        true
    }

    /// A message holds bytes or one file here, so its parts follow each other in the same step.
    fn offer(
        call: RawFd,
        bytes: &[u8],
        Offer { memory, doorbells }: Offer<RawFd>,
    ) -> Result<(), Failure> {
        let sent = syscall(format_args!("offer({call}, {memory})"), |kernel, process| {
            let call = kernel.file(process, call)?;
            kernel.send_packet(call, bytes)?;
            [memory].into_iter().chain(doorbells).try_for_each(|fd| {
                let content = kernel.file(process, fd)?;
                kernel.send_file(call, 0, content)
            })
        });
        sent.map_err(failed(Step::Connect))
    }

    fn peek_call(call: RawFd, into: &mut [u8]) -> Result<Option<(usize, bool)>, Failure> {
        match on_file("peek_call", call, Kernel::peek_packet) {
            Ok((bytes, has_files)) if !bytes.is_empty() => {
                let len = bytes.len().min(into.len());
                into[..len].copy_from_slice(&bytes[..len]);
                Ok(Some((len, has_files)))
            }
            Err(Errno::AGAIN) => Ok(None),
            _ => Err(failed(Step::Accept)(Errno::CONNRESET).because(Reason::PeerLeft)),
        }
    }

    fn take_offer(call: RawFd) -> Result<Offer<Owned>, Failure> {
        let memory = next_file(call)?.ok_or(failed(Step::Accept)(Errno::PROTO))?;
        let doorbell = || next_file(call).ok().flatten();
        Ok(Offer { memory, doorbells: std::iter::from_fn(doorbell).collect() })
    }

    fn hang_up(_: impl AsRawFd) {}
}
