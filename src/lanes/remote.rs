//! A lane that only a relative can use. Nothing moves here until that relative has let go of it.

use std::marker::PhantomData;

use rsrust_os::Os;
use rsrust_os::time::{MILLISECOND, Nanos};
use rsrust_status::{Path, Reason};

use crate::lane::{Effects, Lane, Wake};
use crate::state::{Reach, StreamState};

const LOOK_AGAIN: Nanos = 5 * MILLISECOND;

pub struct RemoteLane<O> {
    effects: Option<Effects>,
    os: PhantomData<fn() -> O>,
}

impl<O: Os> RemoteLane<O> {
    pub(crate) fn new() -> Self {
        Self { effects: None, os: PhantomData }
    }
}

impl<O: Os> Lane for RemoteLane<O> {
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

    fn refresh(&mut self, state: &mut StreamState) -> bool {
        if let Reach::Owner { process, wanted } = &mut state.reach {
            *wanted = true;
            if O::has_ended(*process) {
                // Whatever it had received died with it.
                self.effects.get_or_insert_default().reset = Some(Reason::Shared);
            }
        }
        true
    }

    fn room(&mut self, state: &mut StreamState, _: usize) -> Option<usize> {
        self.refresh(state);
        Some(0)
    }

    fn yield_to_tcp(&mut self, _: &mut StreamState) -> bool {
        false
    }

    fn arm(&mut self, _: &mut StreamState) -> Wake {
        Wake::After(LOOK_AGAIN)
    }

    fn retire(&mut self, state: &mut StreamState, _: Reason) {
        self.refresh(state);
    }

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
