//! How two ends meet between network namespaces, through the rendezvous folder.

use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_lane::claim::Claim;
use rsrust_os::time::Nanos;
use rsrust_os::{Exposed, Os, Place};
use rsrust_shm::folder::Name;
use rsrust_status::{Failure, Reason, Role};

use super::call::Call;
use super::namespace::Addresses;
use super::setup::{self, LISTENER_LIFE, NO_ANSWER, Prepared};
use crate::challenge::Challenge;
use crate::greeting::{GUESSES, UNTRUSTED};
use crate::resources::Resources;

pub struct Pairing<O: Os> {
    folder: &'static Path,
    role: Role,
    /// With the inode of its file.
    listener: Option<(Exposed<O, O::Hidden>, Name, u64)>,
    call: Option<Call<O>>,
    /// When the round or the call began.
    since: Option<Nanos>,
    guesses: u8,
}

impl<O: Os> Pairing<O> {
    pub fn new(folder: &'static Path, role: Role) -> Self {
        Self { folder, role, listener: None, call: None, since: None, guesses: 0 }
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
        self.guesses += u8::from(self.call.as_ref().is_some_and(Call::has_shown_proof));
        (self.listener, self.call, self.since) = (None, None, None);
    }

    /// Any outcome but `Ok(None)` ends the round.
    pub fn step(
        &mut self,
        addresses: Addresses,
        sequence_number: u32,
        now: Nanos,
        resources: &Resources<O>,
    ) -> Result<Option<Prepared<O>>, Failure> {
        let client = if self.role == Role::Client { addresses.local } else { addresses.peer };
        let place = Place { client_port: client.port(), sequence_number };
        let met = if self.has_call() { Ok(()) } else { self.meet(place, now, resources) };
        let found = match met.and_then(|()| self.converse(addresses, now, resources)) {
            Ok(None) if now - *self.since.get_or_insert(now) <= LISTENER_LIFE => return Ok(None),
            Ok(None) => Err(NO_ANSWER),
            found => found,
        };
        self.reset();
        found.inspect(|_| self.guesses = 0)
    }

    fn meet(&mut self, place: Place, now: Nanos, resources: &Resources<O>) -> Result<(), Failure> {
        let (socket, inode) = match &self.listener {
            _ if self.guesses >= GUESSES => return Err(UNTRUSTED),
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
                let (socket, name, inode) = O::listen_in(self.folder, place)?;
                (self.listener, self.since) = (Some((socket.hide()?, name, inode)), Some(now));
                return Ok(());
            }
            None => match O::dial_in(self.folder, place) {
                Err(failure) if failure.reason == Reason::PlainPeer => return Ok(()),
                dialled => dialled?,
            },
        };
        let call = Call::begin(
            (socket.hide()?, inode),
            self.role,
            place.sequence_number,
            resources.settings,
        )?;
        (self.call, self.since) = (Some(call), Some(now));
        Ok(())
    }

    fn converse(
        &mut self,
        addresses: Addresses,
        now: Nanos,
        resources: &Resources<O>,
    ) -> Result<Option<Prepared<O>>, Failure> {
        let Some(tokens) = self.call.as_mut().map(Call::advance).transpose()?.flatten() else {
            return Ok(None);
        };
        let (challenge, budget) = (Challenge::after_handshake(tokens), &resources.budget);
        if self.role == Role::Server {
            let claim = Claim { server: addresses.local, syn_timestamp: None };
            let offer = |call| setup::prepare_offer((call, claim), challenge, now, budget);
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
