//! Shows the connection's first bytes to its [`Recorder`](rsrust_lanes::Recorder), if a lane may need them.

use rsrust_lanes::Direction;
use rsrust_os::{Buffers, Os};

use crate::stream::Stream;

/// One direction.
pub struct FirstBytes<'a, O: Os> {
    pub(crate) stream: &'a mut Stream<O>,
    pub(crate) direction: Direction,
}

impl<O: Os> FirstBytes<'_, O> {
    /// How many are of use, beginning with the last `counted` that TCP has moved.
    #[inline]
    pub fn wanted(&self, counted: usize) -> usize {
        let Stream { opening, context, .. } = &*self.stream;
        let wanted = opening.wanted(self.direction, self.offset(counted));
        let may_need = wanted > 0 && self.stream.pinned().is_none();
        if may_need && context.needs_openings() { wanted } else { 0 }
    }

    /// A real call has just moved, or peeked at, the next `len` of `bytes`, and `counted` of them.
    #[inline]
    pub fn note(&mut self, bytes: &Buffers<'_>, len: usize, counted: usize) {
        if len > 0 && self.wanted(counted) > 0 {
            let offset = self.offset(counted);
            self.stream.opening.record(self.direction, offset, bytes, len);
        }
    }

    #[inline]
    fn offset(&self, counted: usize) -> u64 {
        let state = self.stream.state();
        let end =
            if self.direction == Direction::Sent { state.tcp_sent() } else { state.tcp().read };
        end.wrapping_sub(counted as u64)
    }
}
