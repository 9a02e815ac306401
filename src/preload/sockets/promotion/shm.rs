//! Sets up a lane in shared memory: the client listens, and the server dials with an offer.

use std::os::fd::{AsFd, OwnedFd};

use rsrust_shm::{Mapping, rendezvous};
use rsrust_status::{Failure, Reason, Role, Step};

use super::Stage;
use super::route::Route;
use crate::sockets::connection::Connection;
use crate::sockets::descriptors::hidden::{self, Hidden};
use crate::sockets::lane::Lane;
use crate::sockets::lane::budget::{self, Grant};
use crate::sockets::lane::shm::Shm;
use crate::sys::clock::{self, Nanos, SECOND};

const LARGEST_RING: usize = 1 << 20;
const LISTENER_LIFE: Nanos = 2 * SECOND;
const OFFER_LIFE: Nanos = SECOND;
/// After this many silent attempts the peer is reported as plain, though we go on trying.
const BENEFIT_OF_DOUBT: u32 = 8;
const NO_ANSWER: Failure = Failure::new(Step::Accept, libc::ETIMEDOUT).because(Reason::PlainPeer);

pub struct Listener {
    socket: Hidden,
    /// A call whose offer has not come yet.
    call: Option<Hidden>,
    since: Nanos,
}

impl Connection {
    pub(super) fn await_offer(
        &mut self,
        route: Route,
        now: Nanos,
        attempts: u32,
    ) -> Result<(), Failure> {
        let Stage::Listening(listener) = &mut self.promotion.stage else {
            // Other connections have all the listeners that we can afford: wait for a turn.
            if hidden::may_grow() {
                let socket = hide(rendezvous::listen(route.local, route.peer)?)?;
                self.promotion.stage =
                    Stage::Listening(Box::new(Listener { socket, call: None, since: now }));
            }
            return Ok(());
        };
        if listener.call.is_none() {
            let call = rendezvous::answer(&listener.socket, route.local, route.peer)?;
            listener.call = call.map(hide).transpose()?;
        }
        let offer = listener.call.as_ref().map(rendezvous::take_offer).transpose()?.flatten();
        match offer {
            Some(memory) => self.take_offer(&memory),
            None if now - listener.since > LISTENER_LIFE => Err(NO_ANSWER),
            None => {
                if attempts == BENEFIT_OF_DOUBT {
                    self.note_failure(NO_ANSWER);
                }
                Ok(())
            }
        }
    }

    fn take_offer(&mut self, memory: &OwnedFd) -> Result<(), Failure> {
        let mapping = Mapping::open(memory)?;
        let capacity = mapping.capacity();
        let shm = Shm::new(mapping, Role::Client, Grant::overdraw(capacity));
        let outcome = budget::check(capacity).and_then(|()| self.deposit_lane(memory));
        if outcome.is_ok() && self.is_eligible() {
            self.install(Lane::Shm(shm));
        } else {
            shm.close();
            self.promotion.stage = Stage::Idle;
        }
        outcome
    }

    pub(super) fn make_offer(&mut self, route: Route, attempts: u32) -> Result<(), Failure> {
        let call = match rendezvous::dial(route.peer, route.local) {
            Err(failure) if failure.reason == Reason::PlainPeer => {
                if attempts >= BENEFIT_OF_DOUBT {
                    self.note_failure(failure);
                }
                return Ok(());
            }
            call => call?,
        };
        if self.is_eligible() {
            let capacity = budget::ring_size(LARGEST_RING);
            let grant = Grant::take(capacity)?;
            let (mapping, memory) = Mapping::create(capacity)?;
            self.deposit_lane(&memory)?;
            // Our shutdown, if any, must be on record before the peer can look.
            self.install(Lane::Shm(Shm::new(mapping, Role::Server, grant)));
            rendezvous::offer(call, &memory).inspect_err(|failure| self.retire(failure.reason))?;
        }
        Ok(())
    }

    /// Retires a lane that was offered and never taken.
    pub fn withdraw_if_ignored(&mut self) {
        if let Some(Lane::Shm(shm)) = &self.lane
            && !shm.peer_has_come()
            && self.promotion.installed.is_some_and(|since| clock::now() - since > OFFER_LIFE)
        {
            self.retire(Reason::PeerLeft);
        }
    }
}

fn hide(fd: impl AsFd) -> Result<Hidden, Failure> {
    Hidden::of(fd).map_err(|errno| {
        Failure::new(Step::Listen, errno.raw_os_error()).because(Reason::Descriptors)
    })
}
