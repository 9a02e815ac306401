//! One connection's place on a board.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::{Board, Slot};

/// A slot that need not be looked up again, with the board that keeps it mapped.
pub struct Entry {
    board: Arc<Board>,
    slot: &'static Slot,
}

impl Entry {
    pub fn new(board: Arc<Board>, index: u32) -> Option<Self> {
        // SAFETY: the slot lasts as long as the board, and `slot` lends it for no longer.
        let slot = unsafe { &*std::ptr::from_ref(board.slot(index)?) };
        Some(Self { board, slot })
    }

    #[inline(always)]
    pub fn slot(&self) -> &Slot {
        self.slot
    }

    #[inline(always)]
    pub fn board(&self) -> &Board {
        &self.board
    }
}
