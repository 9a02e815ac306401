//! The writer's side of a process's board.

use std::array;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use rustix::process;

use crate::file::{create_file, file_size_limit};
use crate::layout::{self, FAILURE_WORDS, LINK_WORDS, SLOT_BYTES, header as at};
use crate::mapping::Mapping;
use crate::{
    Connection, Failure, MAX_SLOTS, MEMFD_NAME, Path, Reason, Service, Slot, Summary, Totals,
    Traffic,
};

/// A process's connections and totals. A forked child drops its copy and creates its own.
pub struct Board {
    mapping: Mapping,
    inode: u64,
    service: Option<Arc<Service>>,
    /// The process's stripe there.
    stripe: usize,
    /// The service has counted the connections that are still open.
    has_left: AtomicBool,
}

impl Board {
    /// For a forked child's copy of an ancestor's board, which it can then neither read nor change.
    pub fn disown(&self) {
        self.mapping.disown();
    }

    /// Readers can find the board for as long as the descriptor stays open, under any number.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let capacity = capacity_within_file_size_limit()?;
        let file = create_file(MEMFD_NAME)?;
        let inode = rustix::fs::fstat(&file)?.st_ino;
        let mapping = Mapping::seal_and_map(file.as_fd(), capacity)?;

        let (header, pid) = (mapping.header(), process::getpid().as_raw_nonzero().get());
        header[at::VERSION].store(layout::VERSION, Relaxed);
        header[at::PID].store(pid as u64, Relaxed);
        header[at::MAGIC].store(layout::MAGIC, SeqCst);
        let (stripe, has_left) = (pid as usize, AtomicBool::new(false));
        Ok((Self { mapping, inode, service: None, stripe, has_left }, file))
    }

    /// Its connections count in the service's totals too.
    #[must_use]
    pub fn within(self, service: Option<Arc<Service>>) -> Self {
        Self { service, ..self }
    }

    /// Counts bytes on one of its slots.
    #[inline(always)]
    pub fn add_bytes(&self, slot: &Slot, (path, is_sent): (Path, bool), bytes: usize) {
        let before =
            if is_sent { slot.add_sent(path, bytes) } else { slot.add_received(path, bytes) };
        if Service::completes_step(before, bytes) {
            self.add_steps(slot, (path, is_sent), before, bytes);
        }
    }

    #[inline(never)]
    fn add_steps(&self, slot: &Slot, counter: (Path, bool), before: u64, bytes: usize) {
        let stripe = self.stripe + std::ptr::from_ref(slot).addr() / SLOT_BYTES;
        self.service().inspect(|service| service.add_steps(stripe, counter, before, bytes));
    }

    #[inline]
    fn service(&self) -> Option<&Service> {
        self.service.as_deref().filter(|_| !self.has_left.load(Relaxed))
    }

    /// The process is ending, so the service counts its open connections as closed.
    pub fn leave_service(&self) {
        if let Some(service) = self.service.as_ref().filter(|_| !self.has_left.swap(true, Relaxed))
        {
            self.open_connections().for_each(|it| service.add_closed(self.stripe, &it));
        }
    }

    /// For `observe` mode: more time in socket calls, and all the process's CPU time so far.
    pub fn add_time(&self, in_sockets: u64, all: u64) {
        self.mapping.header()[at::SOCKET_TIME].fetch_add(in_sockets, Relaxed);
        self.mapping.header()[at::CPU_TIME].store(all, Relaxed);
    }

    /// Indices should be dense from 0. The first use of an index from 256, 4096 and 65536 up costs
    /// one `mremap`; no other call here or on the slot enters the kernel.
    #[inline(always)]
    pub fn slot(&self, index: u32) -> Option<&Slot> {
        let slot = self.mapping.slot(index)?;
        let used = &self.mapping.header()[at::SLOTS_USED];
        if used.load(Relaxed) <= u64::from(index) {
            used.fetch_max(u64::from(index) + 1, Relaxed);
        }
        Some(slot)
    }

    #[inline]
    pub(crate) fn links(&self) -> &[[AtomicU64; LINK_WORDS]] {
        self.mapping.links()
    }

    /// Folds the slot into the totals and frees it. Callers serialise this, for all slots together.
    #[inline]
    pub fn close(&self, index: u32) {
        let Some(slot) = self.mapping.slot(index) else { return };
        self.add(at::CLOSES_BEGUN, 1);
        fence(Release);
        match slot.traffic_if_never_busy() {
            Some(traffic) => self.add_never_busy(traffic),
            None => self.add_any(index, slot),
        }
        slot.free();
        fence(Release);
        self.add(at::CLOSES_DONE, 1);
    }

    #[inline]
    fn add(&self, word: usize, amount: u64) {
        let total = &self.mapping.header()[word];
        total.store(total.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    #[inline]
    fn add_never_busy(&self, traffic: Traffic) {
        let (tcp, reason) = (Path::Tcp as usize, Reason::NotBusy as usize);
        self.service().inspect(|service| service.add_never_busy(self.stripe, traffic));
        self.add(at::CONNECTIONS + tcp, 1);
        self.add(at::SENT + tcp, traffic.sent);
        self.add(at::RECEIVED + tcp, traffic.received);
        self.add(at::REASONS + reason, 1);
        self.add(at::REASON_BYTES + reason, traffic.both_ways());
    }

    #[inline(never)]
    fn add_any(&self, index: u32, slot: &Slot) {
        let Some(connection) = Connection::decode(index, &slot.words()) else { return };
        self.service().inspect(|service| service.add_closed(self.stripe, &connection));
        let add = |word, amount| self.add(word, amount);
        add(at::CONNECTIONS + connection.best_path as usize, 1);
        for &path in Path::ALL {
            add(at::SENT + path as usize, connection.traffic(path).sent);
            add(at::RECEIVED + path as usize, connection.traffic(path).received);
        }
        if let (Path::Tcp, Some(reason)) = (connection.best_path, connection.reason) {
            add(at::REASONS + reason as usize, 1);
        }
        for (reason, bytes) in connection.tcp_bytes_by_reason() {
            add(at::REASON_BYTES + reason as usize, bytes);
        }
        connection.failure.inspect(|failure| self.note_failure(*failure));
    }

    /// Replaces the last failure of its reason in the totals.
    pub fn note_failure(&self, failure: Failure) {
        let first = at::FAILURES + failure.reason as usize * FAILURE_WORDS;
        for (word, value) in (first..).zip(layout::encode_failure(failure)) {
            self.mapping.header()[word].store(value, Relaxed);
        }
    }

    /// Closed and open connections together, as one [`Summary`] line with its newline.
    pub fn summary_line(&self) -> String {
        let header = array::from_fn(|word| self.mapping.header()[word].load(Relaxed));
        let mut totals = Totals::decode(&header);
        self.open_connections().for_each(|connection| totals.add_connection(&connection));
        format!("{}\n", Summary { pid: header[at::PID] as u32, board: self.inode, totals })
    }

    fn open_connections(&self) -> impl Iterator<Item = Connection> {
        let used = self.mapping.header()[at::SLOTS_USED].load(Relaxed).min(MAX_SLOTS.into());
        (0..used as u32)
            .filter_map(|index| Connection::decode(index, &self.mapping.slot(index)?.words()))
    }
}

fn capacity_within_file_size_limit() -> io::Result<u32> {
    let room = file_size_limit().checked_sub(layout::board_bytes(0) as u64);
    Ok((room.ok_or(rustix::io::Errno::FBIG)? / SLOT_BYTES as u64).min(MAX_SLOTS.into()) as u32)
}
