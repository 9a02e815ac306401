//! Publishes each connection on the process's status board, for `rsrust ss`.

use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_os::Os;
use rsrust_status::{Board, Failure, Path, Reason, Role, Slot};

use crate::context::Context;

/// A connection's entry. Without a board, every method does nothing.
#[derive(Default)]
pub struct Report(Option<(Arc<Board>, u32)>);

impl Report {
    pub fn open(board: Option<Arc<Board>>, index: u32, fd: RawFd, role: Role) -> Self {
        let report = Self::resume(board, index);
        report.update(|slot| slot.open(fd, role));
        report
    }

    /// For an entry that is open already.
    pub fn resume(board: Option<Arc<Board>>, index: u32) -> Self {
        Self(board.map(|board| (board, index)))
    }

    pub fn close<O: Os>(&mut self, context: &Context<O>) {
        if let Some((_, index)) = self.0.take() {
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
    pub fn sent(&self, path: Path, bytes: usize) {
        self.update(|slot| slot.add_sent(path, bytes));
    }

    #[inline]
    pub fn received(&self, path: Path, bytes: usize) {
        self.update(|slot| slot.add_received(path, bytes));
    }

    #[inline(always)]
    fn update(&self, change: impl FnOnce(&Slot)) {
        if let Some(slot) = self.0.as_ref().and_then(|(board, index)| board.slot(*index)) {
            change(slot);
        }
    }
}
