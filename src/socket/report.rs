//! Publishes each connection on the process's status board, for `rsrust ss`.

use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_os::Os;
use rsrust_status::{Backlog, Board, Entry, Failure, Path, Place, Reason, Role, Slot};

use crate::context::Context;
use crate::outlook::Tally;

/// A connection's entry. Without a board, it only keeps a tally.
#[derive(Default)]
pub struct Report {
    pub entry: Option<(Entry, u32)>,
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
        Self {
            entry: board.and_then(|it| Entry::new(it, index)).zip(Some(index)),
            tally: Tally::default(),
        }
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

    pub fn set_place(&self, place: Place) {
        self.update(|slot| slot.set_place(place));
    }

    pub fn set_backlog(&self, backlog: Backlog) {
        self.update(|slot| slot.set_backlog(backlog));
    }

    #[inline(always)]
    pub fn sent(&mut self, path: Path, bytes: usize) {
        self.count((path, true), bytes);
    }

    #[inline(always)]
    pub fn received(&mut self, path: Path, bytes: usize) {
        self.count((path, false), bytes);
    }

    #[inline(always)]
    fn count(&mut self, (path, is_sent): (Path, bool), bytes: usize) {
        self.tally.count(!is_sent, bytes);
        if let Some((entry, _)) = &self.entry {
            entry.board().add_bytes(entry.slot(), (path, is_sent), bytes);
        }
    }

    fn update(&self, change: impl FnOnce(&Slot)) {
        if let Some((entry, _)) = &self.entry {
            change(entry.slot());
        }
    }
}
