//! Makes a lane in shared memory once the ends have met: the server offers it, and the client accepts.

use std::os::fd::AsRawFd;

use rsrust_lane::claim::Claim;
use rsrust_os::time::Nanos;
use rsrust_os::{Offer, Os, Rings};
use rsrust_status::{Failure, Reason, Role, Step};

use super::ShmLane;
use super::allowance::Allowance;
use super::doorbells::Doorbells;
use super::end::End;
use crate::budget::Budget;
use crate::challenge::Challenge;

pub const NO_ANSWER: Failure =
    Failure::new(Step::Accept, libc::ETIMEDOUT).because(Reason::PlainPeer);

/// A lane that is not yet in use, with the file that relatives would need.
pub struct Prepared<O: Os> {
    pub lane: Box<ShmLane<O>>,
    pub challenge: Challenge,
    pub file: O::Transient,
    pub unoffered: Option<Unoffered<O>>,
}

/// What the server has yet to send, and its call to the client.
pub struct Unoffered<O: Os> {
    pub call: Box<dyn AsRawFd>,
    pub claim: Claim,
    pub doorbells: Option<[O::Transient; 2]>,
}

pub fn accept_offer<O: Os>(
    Offer { memory: file, doorbells }: Offer<O::Transient>,
    challenge: Challenge,
    budget: &Budget,
) -> Result<Prepared<O>, Failure> {
    let mut end = End::<O>::new(O::open_rings(file.as_raw_fd())?.into(), Role::Client);
    let allowance = Allowance::take(budget, end.rings().capacity()).inspect_err(|_| end.close())?;
    end.introduce(
        &challenge,
        doorbells.and_then(|both| Doorbells::keep(&both, Role::Client, budget)),
    );
    Ok(Prepared { lane: ShmLane::new(end, allowance, None), challenge, file, unoffered: None })
}

pub fn prepare_offer<O: Os>(
    (call, claim): (impl AsRawFd + 'static, Claim),
    challenge: Challenge,
    now: Nanos,
    budget: &Budget,
) -> Result<Prepared<O>, Failure> {
    let capacity = Allowance::capacity(budget);
    let allowance = Allowance::take(budget, capacity)?;
    let (rings, file) = O::create_rings(capacity)?;
    let (mut end, doorbells) =
        (End::new(rings.into(), Role::Server), Doorbells::<O>::create(budget));
    let kept = doorbells.as_ref().and_then(|both| Doorbells::keep(both, Role::Server, budget));
    end.introduce(&challenge, kept);
    let doorbells = doorbells.filter(|_| end.doorbells().is_some());
    let unoffered = Some(Unoffered { call: Box::new(call), claim, doorbells });
    Ok(Prepared { lane: ShmLane::new(end, allowance, Some(now)), challenge, file, unoffered })
}
