//! What the sockets of one process share.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use rsrust_lanes::Resources;
use rsrust_os::time::{Nanos, SECOND};
use rsrust_os::{Mutex, Os};
use rsrust_settings::Settings;
use rsrust_status::{Board, Failure, Reason, Role, Step, Summary};

use crate::group::{ForkGroup, SharedSlot};

/// Spare slots, so that a process that forks again and again needs few groups.
const LEAST_SLOTS: usize = 16;

pub struct Context<O: Os> {
    resources: Resources<O>,
    process: i32,
    active: AtomicBool,
    forks: AtomicU32,
    has_lent_memory: AtomicBool,
    /// A listener does not keep SYNs for us, as one for MPTCP cannot.
    lacks_syns: AtomicBool,
    /// An exec has begun. If we are still here at this time, it failed.
    exec_until: AtomicU64,
    /// A child of vfork has yet to exec or exit. After this time, it has done so unseen.
    vfork_until: AtomicU64,
    /// A sender has waited in vain for its reader, and none will wait before this time.
    discouraged_until: AtomicU64,
    /// No search for the holders of a lent socket begins before this time.
    next_search: AtomicU64,
    board: OnceLock<Arc<Board>>,
    /// Its lock is held while the board is made, and while its totals change.
    board_file: Mutex<O, Option<O::Hidden>>,
    latest_group: Mutex<O, Weak<ForkGroup<O>>>,
}

impl<O: Os> Context<O> {
    /// `parent` is that of the process which forked this one, as it was at that instant.
    pub fn new(settings: &'static Settings, parent: Option<&Self>) -> Arc<Self> {
        Arc::new(Self {
            resources: Resources::new(settings, parent.map(Self::resources)),
            process: O::process_id(),
            active: AtomicBool::new(parent.is_none_or(Self::is_active)),
            forks: AtomicU32::new(0),
            has_lent_memory: AtomicBool::new(false),
            lacks_syns: AtomicBool::new(parent.is_some_and(|it| it.lacks_syns.load(Relaxed))),
            exec_until: AtomicU64::new(0),
            vfork_until: AtomicU64::new(0),
            discouraged_until: AtomicU64::new(0),
            next_search: AtomicU64::new(0),
            board: OnceLock::new(),
            board_file: Mutex::<O, _>::new(None),
            latest_group: Mutex::<O, _>::new(Weak::new()),
        })
    }

    #[inline]
    pub fn resources(&self) -> &Resources<O> {
        &self.resources
    }

    #[inline]
    pub fn settings(&self) -> &'static Settings {
        self.resources.settings()
    }

    /// The process that our state describes.
    pub fn process_id(&self) -> i32 {
        self.process
    }

    /// Whether the caller shares our memory but not our descriptors, as a child of vfork does.
    pub fn in_borrowed_memory(&self) -> bool {
        self.is_active() && O::process_id() != self.process
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.active.load(Acquire)
    }

    /// Has the kernel keep the SYNs that come to this listener.
    pub fn keep_syns(&self, listener: RawFd) {
        if self.is_active() && !O::keep_syns(listener) {
            self.lacks_syns.store(true, Relaxed);
        }
    }

    /// Whether a connection's first send should be a probe. It may be the last, and a lane that
    /// leads out of this network namespace would need what it shows.
    #[inline]
    pub(crate) fn wants_first_probe(&self, fd: RawFd, role: Role) -> bool {
        (role == Role::Client || self.lacks_syns.load(Relaxed))
            && self.is_active()
            && self.resources.reaches_outside()
            && O::on_spare_stack(|| {
                O::peer_address(fd).is_ok_and(|peer| !peer.ip().to_canonical().is_loopback())
            })
    }

    pub fn note_vfork(&self) {
        self.has_lent_memory.store(true, SeqCst);
        self.vfork_until.store(O::after(SECOND), SeqCst);
    }

    /// The child of vfork will hand no more sockets on.
    pub fn note_vfork_end(&self) {
        self.vfork_until.store(0, SeqCst);
    }

    /// As [`Self::in_borrowed_memory`], but free until the first vfork, and so blind to one that
    /// passed no hook.
    #[inline]
    pub fn in_memory_that_we_lent(&self) -> bool {
        self.has_lent_memory.load(SeqCst) && self.in_borrowed_memory()
    }

    /// From now on we make no system call that the program did not ask for, and count nothing.
    pub fn stand_down(&self, reason: Reason) {
        let failure = Failure::new(Step::StandDown, libc::ECANCELED).because(reason);
        match (self.board(), &self.settings().summary_file) {
            (Some(board), _) => board.note_failure(failure),
            (None, Some(path)) => {
                let summary = Summary::of_failure(O::process_id().cast_unsigned(), failure);
                O::append_to(path, &format!("{summary}\n"));
            }
            (None, None) => {}
        }
        self.write_summary();
        self.active.store(false, Release);
    }

    pub fn note_fork(&self, begins: bool) {
        self.forks.fetch_add(if begins { 1 } else { u32::MAX }, SeqCst);
    }

    /// Whether a thread is between preparing a fork and finishing it.
    #[inline]
    pub fn is_forking(&self) -> bool {
        self.forks.load(SeqCst) > 0
    }

    pub fn note_exec(&self) {
        self.exec_until.store(O::after(SECOND), SeqCst);
    }

    /// Whether a lane that came now could escape a fork or an exec that is under way.
    pub(crate) fn is_changing(&self, now: Nanos) -> bool {
        self.is_forking() || now < self.exec_until.load(SeqCst).max(self.vfork_until.load(SeqCst))
    }

    pub fn discourage_until(&self, time: Nanos) {
        self.discouraged_until.store(time, Relaxed);
    }

    pub fn is_discouraged(&self) -> bool {
        O::now() < self.discouraged_until.load(Relaxed)
    }

    pub(crate) fn may_search(&self, now: Nanos) -> bool {
        now >= self.next_search.load(Relaxed)
    }

    /// Searches get no more than a tenth of the process's time.
    pub(crate) fn note_search(&self, span: Nanos) {
        self.next_search.store(O::after(9 * span), Relaxed);
    }

    /// Makes it, if there is none yet.
    #[inline]
    pub(crate) fn open_board(&self) -> Option<&Arc<Board>> {
        self.board().or_else(|| self.create_board())
    }

    #[inline]
    pub(crate) fn board(&self) -> Option<&Arc<Board>> {
        self.board.get()
    }

    #[cold]
    fn create_board(&self) -> Option<&Arc<Board>> {
        let mut own_file = self.board_file.lock();
        if own_file.is_none() && !self.in_borrowed_memory() {
            let (board, file) = O::on_spare_stack(O::create_board)?;
            *own_file = self.board.set(Arc::new(board)).ok().map(|()| file);
        }
        self.board()
    }

    #[inline]
    pub(crate) fn close_report(&self, index: u32) {
        let _totals = self.board_file.lock();
        self.board().inspect(|board| board.close(index));
    }

    /// Adds this process's totals to the file that `rsrust run --summary` reads.
    pub fn write_summary(&self) {
        let _totals = self.board_file.lock();
        if let (Some(path), Some(board)) = (&self.settings().summary_file, self.board()) {
            O::append_to(path, &board.summary_line());
        }
    }

    /// `expected` is how many more may be asked for soon.
    pub(crate) fn take_slot(&self, expected: usize) -> Option<SharedSlot<O>> {
        let mut latest = self.latest_group.lock();
        latest.upgrade().and_then(|group| group.take_slot()).or_else(|| {
            let group = Arc::new(ForkGroup::new(expected.max(LEAST_SLOTS)).ok()?);
            *latest = Arc::downgrade(&group);
            group.take_slot()
        })
    }
}
