//! An in-memory stand-in for the rendezvous. Every process belongs to one user.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::path::Path;

use rsrust_os::{Descriptors, Errno, Offer, Rendezvous};
use rsrust_shm::folder::{Meeting, Name, ReceivedSyn, SentSyn, Tag, Tagging};
use rsrust_status::{Failure, Reason, Step};

use super::descriptors::{FIRST_TRANSIENT, kept};
use super::rings::failed;
use super::{Owned, Sim};
use crate::machine::{kernel, syscall};

fn next_message(socket: RawFd) -> Result<Option<Owned>, Failure> {
    match Sim::receive_descriptor(socket, false) {
        Ok((_, content)) => Ok(Some(content)),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(failed(Step::Accept)(errno)),
    }
}

/// A proof of the opening bytes is slow, so it is seldom asked for.
fn meeting() -> Meeting {
    let is_ambiguous = kernel(|kernel| kernel.rng.u8(..40) == 0);
    Meeting { inode: 1, is_open_to_others: false, is_ambiguous }
}

impl Rendezvous for Sim {
    fn is_same_host(local: SocketAddr, peer: SocketAddr) -> bool {
        local.ip() == peer.ip()
    }

    fn listen(client: SocketAddr, server: SocketAddr) -> Result<Owned, Failure> {
        let listener = syscall(format_args!("listen for {server}"), |kernel, process| {
            let file = kernel.listen_at_name([client, server])?;
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        });
        listener.map_err(failed(Step::Bind))
    }

    fn answer(listener: RawFd, _: SocketAddr, _: SocketAddr) -> Result<Option<Owned>, Failure> {
        next_message(listener)
    }

    fn dial(client: SocketAddr, server: SocketAddr) -> Result<Owned, Failure> {
        let call = syscall(format_args!("dial {client}"), |kernel, process| {
            let file = kernel.dial_name([client, server])?;
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        });
        call.map_err(|errno| match failed(Step::Connect)(errno) {
            failure if errno == Errno::CONNREFUSED => failure.because(Reason::PlainPeer),
            failure => failure,
        })
    }

    /// A message holds one file here, so the doorbells follow in the same step.
    fn offer(call: RawFd, Offer { memory, doorbells }: Offer<RawFd>) -> Result<(), Failure> {
        let sent = syscall(format_args!("offer({call}, {memory})"), |kernel, process| {
            [memory].into_iter().chain(doorbells.into_iter().flatten()).try_for_each(|fd| {
                let (call, content) = (kernel.file(process, call)?, kernel.file(process, fd)?);
                kernel.send_file(call, 0, content)
            })
        });
        sent.map_err(failed(Step::Connect))
    }

    fn take_offer(call: RawFd) -> Result<Option<Offer<Owned>>, Failure> {
        let doorbell = || next_message(call).ok().flatten();
        let offer =
            |memory| Offer { memory, doorbells: doorbell().zip(doorbell()).map(Into::into) };
        Ok(next_message(call)?.map(offer))
    }

    fn is_behind_virtual_link(_: IpAddr) -> bool {
        kernel(|kernel| kernel.network.has_folder)
    }

    fn lease_tag(_: &Path, _: u64) -> Result<(Tag, Owned), Failure> {
        Ok((Tag::default(), kept(FIRST_TRANSIENT).map_err(failed(Step::OpenFolder))?))
    }

    fn begin_tagging(_: RawFd, _: Tag, _: SocketAddr) -> Option<Tagging> {
        Some(Tagging::default())
    }

    fn end_tagging(_: RawFd, _: Tagging) -> Option<SentSyn> {
        Some(SentSyn::default())
    }

    fn take_syn(_: RawFd) -> Option<ReceivedSyn> {
        Some(ReceivedSyn::default())
    }

    fn listen_in(
        _: &Path,
        _: SentSyn,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<(Owned, Name, Meeting), Failure> {
        Ok((Self::listen(client, server)?, Name::default(), meeting()))
    }

    fn accept_call(listener: RawFd) -> Result<Option<Owned>, Failure> {
        next_message(listener)
    }

    fn dial_in(
        _: &Path,
        _: ReceivedSyn,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<(Owned, Meeting), Failure> {
        Ok((Self::dial(client, server)?, meeting()))
    }
}
