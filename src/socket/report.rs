//! Publishes each connection on the process's status board, for `rsrust ss`.

use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_os::Os;
use rsrust_status::{Board, Failure, Path, Reason, Role, Slot};

use crate::context::Context;
use crate::outlook::Tally;

/// A connection's entry. Without a board, it only keeps a tally.
#[derive(Default)]
pub struct Report {
    pub entry: Option<(Arc<Board>, u32)>,
    pub tally: Tally,
}

impl Report {
    pub fn open(board: Option<Arc<Board>>, index: u32, fd: RawFd, role: Role) -> Self {
        let report = Self::resume(board, index);
        report.update(|slot| slot.open(fd, role));
        report
    }

    /// For an entry that is open already.
    pub fn resume(board: Option<Arc<Board>>, index: u32) -> Self {
        Self { entry: board.map(|board| (board, index)), tally: Tally::default() }
    }

    pub fn close<O: Os>(&mut self, context: &Context<O>) {
        if let Some((_, index)) = self.entry.take() {
            context.close_report(index);
        }
    }

    pub fn set_fd(&self, fd: RawFd) {
        self.update(|slot| slot.set_fd(fd));
    }

    pub fn on_lane(&self, path: Path, ring_size: usize, device: &str) {
        self.update(|slot| slot.set_path(path, ring_size, device));
    }

    pub fn on_tcp(&self, reason: Reason) {
        self.update(|slot| {
            slot.set_path(Path::Tcp, 0, "");
            slot.set_reason(reason);
        });
    }

    pub fn failed(&self, failure: Failure) {
        self.update(|slot| slot.set_failure(failure));
    }

    #[inline]
    pub fn sent(&mut self, path: Path, bytes: usize) {
        self.tally.count(false, bytes);
        self.update(|slot| slot.add_sent(path, bytes));
    }

    #[inline]
    pub fn received(&mut self, path: Path, bytes: usize) {
        self.tally.count(true, bytes);
        self.update(|slot| slot.add_received(path, bytes));
    }

    #[inline(always)]
    fn update(&self, change: impl FnOnce(&Slot)) {
        if let Some(slot) = self.entry.as_ref().and_then(|(board, index)| board.slot(*index)) {
            change(slot);
        }
    }
}
