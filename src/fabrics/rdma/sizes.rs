//! How large a stream's rings and queues are.

use std::ffi::CStr;

use rsrust_rsocket::{MIN_QUEUE, Ring};

use crate::host::read_text;
use crate::sys::{PAGE, QueuePair, page_size};

/// A refused registration is retried with halved rings, down to this size.
const SMALLEST_RETRY: usize = 16 << 10;
/// Receives beyond the credits: one batch may be waiting to be reposted, and control messages
/// take a receive but no credit.
pub(crate) const SPARE_RECEIVES: u32 = 2 * QueuePair::RECEIVE_BATCH;
const MAX_QUEUE: u16 = 16_384;
const MAX_INLINE: u32 = 1024;

/// Wishes: they are [clamped](Self::clamped), and shrink further if the device refuses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub send_ring: usize,
    pub recv_ring: usize,
    /// Entries in the send queue.
    pub sq: u16,
    /// Messages that the peer may have on their way.
    pub rq: u16,
    /// Writes of up to this many bytes travel inside their work request.
    pub inline: u32,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { send_ring: 256 << 10, recv_ring: 256 << 10, sq: 128, rq: 256, inline: 128 }
    }
}

impl Sizes {
    /// Applies stock rsocket's settings, where set: the files in /etc/rdma/rsocket, then
    /// RS_SQ_SIZE, RS_RQ_SIZE and RS_INLINE.
    #[must_use]
    pub fn with_rsocket_settings(self) -> Self {
        self.with_settings(
            |path| read_text(path, &mut [0; 32])?.trim().parse().ok(),
            |name| std::env::var(name).ok()?.trim().parse().ok(),
        )
    }

    /// Rings become powers of two from 4 KiB to 256 MiB, rounded down; queues get 16 to 16,384
    /// entries.
    #[must_use]
    pub fn clamped(self) -> Self {
        Self {
            send_ring: Ring::within(self.send_ring).size(),
            recv_ring: Ring::within(self.recv_ring).size(),
            sq: self.sq.clamp(MIN_QUEUE, MAX_QUEUE),
            rq: self.rq.clamp(MIN_QUEUE, MAX_QUEUE),
            inline: self.inline.min(MAX_INLINE),
        }
    }

    /// What the rings count against RLIMIT_MEMLOCK.
    pub fn registered_bytes(self) -> usize {
        let Self { send_ring, recv_ring, .. } = self.clamped();
        // The page between the rings belongs to both regions.
        [send_ring, recv_ring].iter().map(|ring| (ring + PAGE).next_multiple_of(page_size())).sum()
    }

    /// The rings and the queues. No call tells what a provider pins for queues, so this takes the
    /// entry sizes of mlx5, whose send entries are among the largest.
    pub fn locked_bytes(self) -> usize {
        let Self { sq, inline, .. } = self.clamped();
        let (sends, receives) = (usize::from(sq), self.clamped().receives() as usize);
        let send_entry = (192 + (4 + inline as usize).max(16)).next_multiple_of(64);
        let queues = [sends * send_entry, receives * 16, (sends + receives + 1) * 64];
        let pinned = queues.map(|bytes| bytes.next_power_of_two().max(page_size()));
        self.registered_bytes() + pinned.iter().sum::<usize>()
    }

    /// The entries of the receive queue.
    pub(crate) fn receives(self) -> u32 {
        u32::from(self.rq) + SPARE_RECEIVES
    }

    /// The next try when there was no memory for the queues: first the rings give way.
    pub(crate) fn with_room_for_queues(self) -> Option<Self> {
        let shorter = Self { sq: self.sq / 2, rq: self.rq / 2, ..self }.clamped();
        self.halved().or((shorter != self).then_some(shorter))
    }

    pub(crate) fn halved(self) -> Option<Self> {
        let halve = |ring: usize| (ring / 2).max(SMALLEST_RETRY).min(ring);
        let next =
            Self { send_ring: halve(self.send_ring), recv_ring: halve(self.recv_ring), ..self };
        (next != self).then_some(next)
    }

    fn with_settings(
        self,
        file: impl Fn(&CStr) -> Option<u64>,
        variable: impl Fn(&str) -> Option<u64>,
    ) -> Self {
        let ring = |path| file(path).map(|bytes| bytes.min(Ring::MAX as u64) as usize);
        let count = |name, path| {
            variable(name).or_else(|| file(path)).map(|count| count.min(u16::MAX.into()) as u16)
        };
        Self {
            send_ring: ring(c"/etc/rdma/rsocket/wmem_default").unwrap_or(self.send_ring),
            recv_ring: ring(c"/etc/rdma/rsocket/mem_default").unwrap_or(self.recv_ring),
            sq: count("RS_SQ_SIZE", c"/etc/rdma/rsocket/sqsize_default").unwrap_or(self.sq),
            rq: count("RS_RQ_SIZE", c"/etc/rdma/rsocket/rqsize_default").unwrap_or(self.rq),
            inline: count("RS_INLINE", c"/etc/rdma/rsocket/inline_default")
                .map_or(self.inline, u32::from),
        }
        .clamped()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_override_files_and_absurd_values_are_clamped() {
        let sizes = Sizes::default().with_settings(
            |path| (!path.to_bytes().ends_with(b"/wmem_default")).then_some(u64::MAX),
            |name| (name == "RS_SQ_SIZE").then_some(1),
        );
        let expected =
            Sizes { recv_ring: Ring::MAX, sq: 16, rq: 16_384, inline: 1024, ..Sizes::default() };
        assert_eq!(sizes, expected);
    }

    #[test]
    fn the_usual_queues_lock_104_kib_on_small_pages() {
        let sizes = Sizes::default();
        let expected = if page_size() == 4096 { 104 << 10 } else { 3 * page_size() };
        assert_eq!(sizes.locked_bytes() - sizes.registered_bytes(), expected);
    }

    #[test]
    fn rings_step_down_to_16_kib_and_never_grow() {
        let sizes = Sizes { send_ring: 4096, recv_ring: 65_536, ..Sizes::default() };
        let steps: Vec<_> = std::iter::successors(sizes.halved(), |sizes| sizes.halved())
            .map(|sizes| (sizes.send_ring, sizes.recv_ring))
            .collect();
        assert_eq!(steps, [(4096, 32_768), (4096, 16_384)]);
    }
}
