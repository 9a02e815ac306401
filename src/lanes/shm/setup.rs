//! Sets up a lane in shared memory: the client listens, and the server dials with an offer.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

use rsrust_lane::ring::{Memory, Word};
use rsrust_os::time::{Nanos, SECOND};
use rsrust_os::{Offer, Os, Rings};
use rsrust_status::{Failure, Reason, Role, Step};

use super::ShmLane;
use super::allowance::Allowance;
use super::doorbells::Doorbells;
use super::end::End;
use crate::budget::Budget;

pub const LISTENER_LIFE: Nanos = 2 * SECOND;
pub const NO_ANSWER: Failure =
    Failure::new(Step::Accept, libc::ETIMEDOUT).because(Reason::PlainPeer);

/// A lane that is not yet in use, with the file that relatives would need.
pub struct NewLane<O: Os> {
    pub lane: Box<ShmLane<O>>,
    pub file: O::Transient,
    /// The server's call to the client, on which it has yet to make its offer.
    pub call: Option<Box<dyn AsRawFd>>,
    /// For the offer.
    pub doorbells: Option<[O::Transient; 2]>,
}

pub struct Listener<O: Os> {
    socket: O::Hidden,
    /// A call whose offer has not come yet.
    call: Option<O::Hidden>,
    since: Nanos,
}

impl<O: Os> Listener<O> {
    pub fn open(local: SocketAddr, peer: SocketAddr, now: Nanos) -> Result<Self, Failure> {
        Ok(Self { socket: hide::<O>(O::listen(local, peer)?.as_raw_fd())?, call: None, since: now })
    }

    pub fn poll(
        &mut self,
        [local, peer]: [SocketAddr; 2],
        now: Nanos,
        budget: &Budget,
    ) -> Result<Option<NewLane<O>>, Failure> {
        if self.call.is_none() {
            let call = O::answer(self.socket.as_raw_fd(), local, peer)?;
            self.call = call.map(|call| hide::<O>(call.as_raw_fd())).transpose()?;
        }
        let offer = self.call.as_ref().map(|call| O::take_offer(call.as_raw_fd())).transpose()?;
        let Some(offer) = offer.flatten() else {
            return if now - self.since > LISTENER_LIFE { Err(NO_ANSWER) } else { Ok(None) };
        };
        accept_offer(offer, budget).map(Some)
    }
}

pub fn accept_offer<O: Os>(
    Offer { memory: file, doorbells }: Offer<O::Transient>,
    budget: &Budget,
) -> Result<NewLane<O>, Failure> {
    let mut end = End::<O>::new(O::open_rings(file.as_raw_fd())?, Role::Client);
    let (capacity, version) = (end.rings().capacity(), end.outgoing().load(Word::Version));
    let allowance =
        Allowance::take(budget, capacity, Some(version)).inspect_err(|_| end.close())?;
    end.introduce(doorbells.and_then(|both| Doorbells::keep(&both, Role::Client, budget)));
    Ok(NewLane { lane: ShmLane::new(end, allowance, None), file, call: None, doorbells: None })
}

/// The server's part. The reason is `PlainPeer` while nobody listens.
pub fn dial<O: Os>(
    [local, peer]: [SocketAddr; 2],
    now: Nanos,
    budget: &Budget,
) -> Result<NewLane<O>, Failure> {
    prepare_offer(O::dial(peer, local)?, now, budget)
}

pub fn prepare_offer<O: Os>(
    call: impl AsRawFd + 'static,
    now: Nanos,
    budget: &Budget,
) -> Result<NewLane<O>, Failure> {
    let capacity = Allowance::capacity(budget);
    let allowance = Allowance::take(budget, capacity, None)?;
    let (rings, file) = O::create_rings(capacity)?;
    let (mut end, doorbells) = (End::new(rings, Role::Server), Doorbells::<O>::create(budget));
    end.introduce(doorbells.as_ref().and_then(|both| Doorbells::keep(both, Role::Server, budget)));
    let doorbells = doorbells.filter(|_| end.doorbells().is_some());
    let lane = ShmLane::new(end, allowance, Some(now));
    Ok(NewLane { lane, file, call: Some(Box::new(call)), doorbells })
}

pub fn hide<O: Os>(fd: RawFd) -> Result<O::Hidden, Failure> {
    O::hide(fd).map_err(|errno| {
        Failure::new(Step::Listen, errno.raw_os_error()).because(Reason::Descriptors)
    })
}
