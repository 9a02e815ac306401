//! Sets up a lane in shared memory between network namespaces, through the rendezvous folder.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;

use rsrust_os::Os;
use rsrust_os::time::Nanos;
use rsrust_proof::{Handshake, Opening};
use rsrust_shm::folder::{Meeting, Name, ReceivedSyn, SentSyn, Tagging};
use rsrust_status::{Failure, Reason, Role, Step};

use super::call::{Call, UNTRUSTED};
use super::setup::{self, LISTENER_LIFE, NO_ANSWER, NewLane, hide};
use crate::resources::{Lease, Resources};

/// Each proof that is shown in vain may have been a stranger's guess at the opening.
const GUESSES: u8 = 8;

/// What an end knows of its connection's SYN, by which the two ends name it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Syn {
    #[default]
    Untagged,
    Sent(SentSyn),
    Received(ReceivedSyn),
    /// The client could not tag it, for this errno.
    Refused(i32),
}

fn take_lease<O: Os>(folder: &Path, namespace: u64) -> Result<Lease<O>, Failure> {
    let (tag, lock) = O::lease_tag(folder, namespace)?;
    Ok(Lease { namespace, tag, _lock: hide::<O>(lock.as_raw_fd())? })
}

impl Syn {
    /// Call just before `connect`, and give the result to [`Self::sent`] just after.
    pub fn tag<O: Os>(
        fd: RawFd,
        server: SocketAddr,
        folder: &Path,
        resources: &Resources<O>,
    ) -> Result<Tagging, i32> {
        let namespace = O::namespace_of(fd).map_err(|errno| errno.raw_os_error())?;
        let mut lease = resources.lease.lock();
        let tag = match lease.as_ref().filter(|lease| lease.namespace == namespace) {
            Some(held) => held.tag,
            None => lease.insert(take_lease(folder, namespace).map_err(|it| it.errno)?).tag,
        };
        O::begin_tagging(fd, tag, server).ok_or(libc::EOPNOTSUPP)
    }

    pub fn sent<O: Os>(fd: RawFd, tagging: Result<Tagging, i32>) -> Self {
        let syn = tagging.and_then(|it| O::end_tagging(fd, it).ok_or(libc::EOPNOTSUPP));
        syn.map_or_else(Self::Refused, Self::Sent)
    }

    /// The kernel gives it out only once.
    pub fn received<O: Os>(fd: RawFd) -> Self {
        O::take_syn(fd).map_or(Self::Untagged, Self::Received)
    }
}

pub struct Pairing<O: Os> {
    folder: &'static Path,
    syn: Syn,
    listener: Option<(O::Hidden, Name, Meeting)>,
    call: Option<Call<O>>,
    /// When the listener opened or the call began.
    since: Nanos,
    guesses: u8,
}

impl<O: Os> Pairing<O> {
    pub fn new(folder: &'static Path, syn: Syn) -> Self {
        Self { folder, syn, listener: None, call: None, since: 0, guesses: 0 }
    }

    pub fn has_call(&self) -> bool {
        self.call.is_some()
    }

    pub fn holds_descriptor(&self) -> bool {
        self.listener.is_some() || self.has_call()
    }

    pub fn has_been_guessed_at(&self) -> bool {
        self.guesses > 0
    }

    pub fn reset(&mut self) {
        let handshake = self.call.as_ref().and_then(Call::handshake);
        self.guesses += u8::from(handshake.is_some_and(Handshake::has_shown_proof));
        (self.listener, self.call) = (None, None);
    }

    /// Any outcome but `Ok(None)` ends the round.
    pub fn step(
        &mut self,
        addresses: [SocketAddr; 2],
        now: Nanos,
        opening: &mut dyn FnMut() -> Opening,
        resources: &Resources<O>,
    ) -> Result<Option<NewLane<O>>, Failure> {
        let met = if self.has_call() { Ok(()) } else { self.meet(addresses, now, resources) };
        let found = met.and_then(|()| self.converse(now, opening, resources));
        if !matches!(found, Ok(None)) {
            self.reset();
        }
        found
    }

    fn meet(
        &mut self,
        [local, peer]: [SocketAddr; 2],
        now: Nanos,
        resources: &Resources<O>,
    ) -> Result<(), Failure> {
        let (socket, role, meeting) = match (self.syn, &self.listener) {
            _ if self.guesses >= GUESSES => return Err(UNTRUSTED),
            (_, Some((listener, _, meeting))) => match O::accept_call(listener.as_raw_fd())? {
                Some(call) => (call, Role::Client, *meeting),
                None if now - self.since > LISTENER_LIFE => return Err(NO_ANSWER),
                None => return Ok(()),
            },
            (Syn::Refused(errno), _) => {
                return Err(Failure::new(Step::OpenFolder, errno).because(Reason::Rendezvous));
            }
            (Syn::Sent(syn), _) if O::may_hide_more() => {
                let (socket, name, meeting) = O::listen_in(self.folder, syn, local, peer)?;
                self.listener = Some((hide::<O>(socket.as_raw_fd())?, name, meeting));
                self.since = now;
                return Ok(());
            }
            (Syn::Received(syn), _) if O::may_hide_more() => {
                match O::dial_in(self.folder, syn, peer, local) {
                    Err(failure) if failure.reason == Reason::PlainPeer => return Ok(()),
                    dialled => dialled.map(|(call, meeting)| (call, Role::Server, meeting))?,
                }
            }
            // Other connections have all the descriptors that we can afford: wait for a turn.
            _ => return Ok(()),
        };
        let key = resources.settings.secret();
        self.call = Some(Call::begin(hide::<O>(socket.as_raw_fd())?, role, meeting, key)?);
        self.since = now;
        Ok(())
    }

    fn converse(
        &mut self,
        now: Nanos,
        opening: &mut dyn FnMut() -> Opening,
        resources: &Resources<O>,
    ) -> Result<Option<NewLane<O>>, Failure> {
        let Some(call) = &mut self.call else { return Ok(None) };
        if call.advance(opening)? {
            if matches!(self.syn, Syn::Received(_)) {
                let offer = |call| setup::prepare_offer(call, now, &resources.budget);
                return self.call.take().map(offer).transpose();
            } else if let Some(offer) = O::take_offer(call.as_raw_fd())? {
                return setup::accept_offer(offer, &resources.budget).map(Some);
            }
        }
        match now - self.since {
            ..=LISTENER_LIFE => Ok(None),
            _ if call.handshake().is_some_and(Handshake::needs_opening) => {
                Err(Failure::new(Step::Authenticate, libc::ENODATA).because(Reason::Rendezvous))
            }
            _ => Err(NO_ANSWER),
        }
    }
}
