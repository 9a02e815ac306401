//! How two ends meet between network namespaces, through the rendezvous folder.
//!
//! Twins that connect in the same instant have the same name there. They take turns at it, so a
//! handshake that fails does not end the round.

use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_lane::claim::Claim;
use rsrust_os::time::Nanos;
use rsrust_os::{Exposed, Os, Place};
use rsrust_proof::Password;
use rsrust_shm::folder::Name;
use rsrust_status::{Failure, Reason, Role};

use super::allowance::Allowance;
use super::call::Call;
use super::namespace::Addresses;
use super::setup::{self, NO_ANSWER, Prepared};
use crate::challenge::Challenge;
use crate::identity::Identity;
use crate::resources::Resources;
use crate::timers::SHM_LISTENER_LIFE;

pub struct Pairing<O: Os> {
    folder: &'static Path,
    role: Role,
    /// With the inode of its file.
    listener: Option<(Exposed<O, O::Hidden>, Name, u64)>,
    call: Option<Call<O>>,
    /// When the round or the call began.
    since: Option<Nanos>,
    /// Why a call of this round has failed.
    refusal: Option<Failure>,
    /// The inode of a listener that was not our peer's.
    shunned: Option<u64>,
}

impl<O: Os> Pairing<O> {
    pub fn new(folder: &'static Path, role: Role) -> Self {
        Self { folder, role, listener: None, call: None, since: None, refusal: None, shunned: None }
    }

    pub fn has_call(&self) -> bool {
        self.call.is_some()
    }

    pub fn holds_descriptor(&self) -> bool {
        self.listener.is_some() || self.has_call()
    }

    pub fn reset(&mut self) {
        (self.listener, self.call, self.since) = (None, None, None);
        (self.refusal, self.shunned) = (None, None);
    }

    pub fn refusal(&self) -> Option<Failure> {
        self.refusal
    }

    /// Any outcome but `Ok(None)` ends the round.
    pub fn step(
        &mut self,
        (fd, addresses): (RawFd, Addresses),
        identity: &mut Identity,
        now: Nanos,
        resources: &Resources<O>,
    ) -> Result<Option<Prepared<O>>, Failure> {
        let client = if self.role == Role::Client { addresses.local } else { addresses.peer };
        let met = if self.has_call() {
            Ok(())
        } else {
            identity
                .password::<O>(fd, self.role, resources.settings)
                .and_then(|password| self.meet(client.port(), password, now, resources))
        };
        let found = match met.and_then(|()| self.converse(addresses, identity, now, resources)) {
            Err(failure)
                if self.has_call()
                    && matches!(failure.reason, Reason::Untrusted | Reason::PeerLeft) =>
            {
                self.pass_over(failure);
                Ok(None)
            }
            found => found,
        };
        let found = match found {
            Ok(None) if now - *self.since.get_or_insert(now) <= SHM_LISTENER_LIFE => {
                return Ok(None);
            }
            Ok(None) => Err(self.refusal.unwrap_or(NO_ANSWER)),
            found => found,
        };
        self.reset();
        found
    }

    fn pass_over(&mut self, failure: Failure) {
        let inode = self.call.take().map(|call| call.inode());
        if failure.reason == Reason::Untrusted {
            (self.refusal, self.shunned) = (Some(failure), inode);
        }
        self.refusal.get_or_insert(failure);
    }

    fn meet(
        &mut self,
        client_port: u16,
        password: Password,
        now: Nanos,
        resources: &Resources<O>,
    ) -> Result<(), Failure> {
        let place = Place { client_port, sequence_number: password.sequence_number };
        let (socket, inode) = match &self.listener {
            Some((listener, _, inode)) => match O::answer(listener.as_raw_fd())? {
                Some(call) => (call, *inode),
                None => return Ok(()),
            },
            // Other connections have all the descriptors that we can afford: wait for a turn.
            None if !O::may_hide_more() => return Ok(()),
            None if self.role == Role::Client => {
                if !resources.has_swept_folder.swap(true, Relaxed) {
                    O::sweep_folder(self.folder);
                }
                let (socket, name, inode) = match O::listen_in(self.folder, place) {
                    Err(failure) if failure.errno == libc::EADDRINUSE => {
                        self.refusal.get_or_insert(failure);
                        return Ok(());
                    }
                    listening => listening?,
                };
                self.refusal = None;
                (self.listener, self.since) = (Some((socket.hide()?, name, inode)), Some(now));
                return Ok(());
            }
            None => match O::dial_in(self.folder, place, self.shunned) {
                Err(failure) if failure.reason == Reason::PlainPeer => return Ok(()),
                dialled => dialled?,
            },
        };
        let call = Call::begin((socket.hide()?, inode), self.role, password, resources.settings)?;
        self.call = Some(call);
        // Calls that keep failing must not keep the round open.
        if self.refusal.is_none() {
            self.since = Some(now);
        }
        Ok(())
    }

    fn converse(
        &mut self,
        addresses: Addresses,
        identity: &mut Identity,
        now: Nanos,
        resources: &Resources<O>,
    ) -> Result<Option<Prepared<O>>, Failure> {
        let Some(call) = &mut self.call else { return Ok(None) };
        let (was_guess, outcome) = (call.is_guess(), call.advance());
        match (was_guess, call.is_guess()) {
            (false, true) => identity.count_guess(),
            (true, false) => identity.excuse_guess(),
            _ => {}
        }
        let Some(tokens) = outcome? else { return Ok(None) };
        let (challenge, budget) = (Challenge::after_handshake(tokens), &resources.budget);
        if self.role == Role::Server {
            let claim = Claim { server: addresses.local, syn_timestamp: None };
            let offer = |call| {
                setup::prepare_offer(
                    (call, claim),
                    (Allowance::shape::<O>(budget, None), [1; 2]),
                    challenge,
                    now,
                    budget,
                )
            };
            return self.call.take().map(offer).transpose();
        }
        match self.call.as_ref().map(AsRawFd::as_raw_fd) {
            Some(call) if O::peek_call(call, &mut [0])?.is_some() => {
                setup::accept_offer(O::take_offer(call)?, challenge, budget).map(Some)
            }
            _ => Ok(None),
        }
    }
}
