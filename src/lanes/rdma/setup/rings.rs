//! How large a new lane's rings are.

use rsrust_os::Os;
use rsrust_rdma::Sizes;
use rsrust_status::{Failure, Reason, Step};

use crate::budget::Grant;
use crate::resources::Resources;
use crate::service::{Request, Traffic};

const USUAL: usize = 256 << 10;
/// As far as TCP lets a send buffer grow. With less, a bulk sender idles until the reader grants more.
const BULK: usize = 4 << 20;
/// A mark carries 26 bits of a position, which must tell any two within a ring apart.
const LARGEST: usize = 32 << 20;
/// A bulk ring takes at most this part of the locked memory that is left. Under the usual limit of
/// 8 MiB the first gets 2 MiB, which lasts 170 us at 100 Gb/s.
const MEMLOCK_SHARE: u64 = 4;
/// A direction is bulk once it has carried this much, and this many times as much as the other.
const BULK_BYTES: u64 = 16 << 10;
const BULK_RATIO: u64 = 64;

/// The sizes and the memory for one more lane.
pub fn provide<O: Os>(
    request: &Request,
    resources: &Resources<O>,
) -> Result<(Sizes, Grant), Failure> {
    if !O::may_hide_more() {
        return Err(
            Failure::new(Step::CreateCompChannel, libc::EMFILE).because(Reason::Descriptors)
        );
    }
    let mut sizes = sizes(request.traffic, resources);
    sizes.send_ring = sizes.send_ring.min(request.bounds.outgoing);
    sizes.recv_ring = sizes.recv_ring.min(request.bounds.incoming);
    Ok((sizes, resources.budget.take(sizes.locked_bytes())?))
}

fn sizes<O: Os>(Traffic { sent, received }: Traffic, resources: &Resources<O>) -> Sizes {
    let usual = resources.budget.ring_size(USUAL);
    let ring = |along: u64, against: u64| {
        let is_bulk = along >= BULK_BYTES && along / BULK_RATIO >= against;
        if is_bulk { bulk_ring(resources).max(usual) } else { usual }
    };
    let (send_ring, recv_ring) = (ring(sent, received), ring(received, sent));
    let sizes = O::with_rsocket_settings(Sizes { send_ring, recv_ring, ..Sizes::default() });
    // Our own setting outranks stock rsocket's files.
    let settle = |size: usize| resources.settings.ring_size.map_or(size, |_| usual).min(LARGEST);
    Sizes { send_ring: settle(sizes.send_ring), recv_ring: settle(sizes.recv_ring), ..sizes }
}

/// Only the first few lanes get one, so that most of the budget is left for the many.
fn bulk_ring<O: Os>(resources: &Resources<O>) -> usize {
    let spare = (resources.settings.memory_budget / 16).saturating_sub(resources.budget.used());
    let left = |limit: u64| limit.saturating_sub(resources.budget.used() as u64);
    let lockable = O::memlock_limit().map_or(u64::MAX, |limit| left(limit) / MEMLOCK_SHARE);
    lockable.min(BULK.min(spare) as u64) as usize
}
