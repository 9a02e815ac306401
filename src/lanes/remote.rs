//! A lane whose bytes are in a relative's hands. Nothing moves here until that has let go of them.

use rsrust_os::time::{MILLISECOND, Nanos};
use rsrust_status::{Path, Reason};

use crate::lane::{Effects, Lane, Wake};
use crate::state::StreamState;

/// Nothing wakes a process that waits for a relative, so it looks again this often.
pub const RELATIVE_CHECK: Nanos = 5 * MILLISECOND;

#[derive(Default)]
pub struct RemoteLane {
    effects: Option<Effects>,
}

impl Lane for RemoteLane {
    fn path(&self) -> Path {
        Path::Tcp
    }

    fn ring_size(&self) -> usize {
        1 << 10
    }

    fn is_taken(&self) -> bool {
        false
    }

    fn has_effects(&self) -> bool {
        self.effects.is_some()
    }

    fn take_effects(&mut self) -> Option<Effects> {
        self.effects.take()
    }

    fn refresh(&mut self, _: &mut StreamState) -> bool {
        true
    }

    fn room(&mut self, _: &mut StreamState, _: usize) -> Option<usize> {
        Some(0)
    }

    fn yield_to_tcp(&mut self, _: &mut StreamState) -> bool {
        false
    }

    fn arm(&mut self, _: &mut StreamState) -> Wake {
        Wake::After(RELATIVE_CHECK)
    }

    fn retire(&mut self, _: &mut StreamState, _: Reason) {}

    fn settle(&mut self, _: &mut StreamState) {
        self.effects.get_or_insert_default().reset = Some(Reason::Shared);
    }

    fn stop(&mut self, state: &mut StreamState) {
        self.settle(state);
    }

    fn is_drained(&self, _: &StreamState) -> bool {
        false
    }
}
