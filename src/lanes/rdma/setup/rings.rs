//! How large a new link's rings are: a share of the memory that is left, so that there is always
//! some for the next.

use rsrust_os::Os;
use rsrust_rdma::Sizes;
use rsrust_status::{Failure, Reason, Step};

use crate::budget::Grant;
use crate::resources::Resources;
use crate::service::Traffic;

const SMALLEST: usize = 16 << 10;
/// It lasts 85 us at 100 Gb/s.
const USUAL: Share = Share { most: 1 << 20, of_lockable: 16, of_budget: 256 };
/// With less, a bulk sender idles until the reader grants more.
const BULK: Share = Share { most: 4 << 20, of_lockable: 4, of_budget: 32 };
/// A direction is bulk once it has carried this much, and this many times as much as the other.
const BULK_BYTES: u64 = 16 << 10;
const BULK_RATIO: u64 = 64;

/// A ring gets at most this part of what `ulimit -l` has left, and of the budget.
struct Share {
    most: usize,
    of_lockable: u64,
    of_budget: usize,
}

/// The sizes and the memory for one more link, whose first connection has had this `traffic`.
pub fn provide<O: Os>(
    traffic: Traffic,
    resources: &Resources<O>,
) -> Result<(Sizes, Grant), Failure> {
    if !O::may_hide_more() {
        return Err(
            Failure::new(Step::CreateCompChannel, libc::EMFILE).because(Reason::Descriptors)
        );
    }
    let sizes = sizes(traffic, resources);
    Ok((sizes, resources.budget.take(sizes.locked_bytes())?))
}

fn sizes<O: Os>(Traffic { sent, received }: Traffic, resources: &Resources<O>) -> Sizes {
    let budget = &resources.budget;
    let lockable = O::memlock_limit().unwrap_or(u64::MAX).saturating_sub(budget.used() as u64);
    let ring = |along: u64, against: u64| {
        let is_bulk = along >= BULK_BYTES && along / BULK_RATIO >= against;
        let share = if is_bulk { BULK } else { USUAL };
        let most = share.most.min(budget.spare() / share.of_budget);
        ((lockable / share.of_lockable).min(most as u64) as usize).max(SMALLEST)
    };
    let (send_ring, recv_ring) = (ring(sent, received), ring(received, sent));
    let sizes = O::with_rsocket_settings(Sizes { send_ring, recv_ring, ..Sizes::default() });
    // Our own setting outranks stock rsocket's files.
    let fixed = resources.settings.ring_size;
    fixed.map_or(sizes, |ring| Sizes { send_ring: ring, recv_ring: ring, ..sizes })
}
