//! What the sockets of one process share.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use rsrust_lanes::Resources;
use rsrust_os::time::Nanos;
use rsrust_os::{Mutex, Os};
use rsrust_settings::{Mode, Settings, Switch};
use rsrust_status::{Board, Failure, Reason, Role, Service, Step, Summary};

use crate::operator::Operator;
use crate::outlook::{Outlook, Plan};

pub struct Context<O: Os> {
    resources: Resources<O>,
    process: i32,
    active: AtomicBool,
    /// Threads that are in the midst of a fork, of a vfork, and of an exec or the exit.
    forks: AtomicU32,
    vforks: AtomicU32,
    execs: AtomicU32,
    /// A child has our memory, and has not had to give it back before its parent went on.
    has_lent_memory: AtomicBool,
    /// A socket has been closed here that belongs to a group which outranks this process.
    owes_review: AtomicBool,
    /// A listener does not keep SYNs for us, as one for MPTCP cannot.
    lacks_syns: AtomicBool,
    /// A sender has waited in vain for its reader, and none will wait before this time.
    pacing_stopped_until: AtomicU64,
    /// No search for the holders of a lent socket begins before this time.
    next_search: AtomicU64,
    pub(crate) outlook: Outlook,
    operator: Operator,
    /// In `observe` mode: a connection could have had a lane.
    is_observing: AtomicBool,
    /// Whether it has made a large splice from a socket, and to one.
    large_splices: [AtomicBool; 2],
    /// It is shared with all relatives, and made at the first listener or connection.
    service: OnceLock<(Arc<Service>, O::Hidden)>,
    board: OnceLock<Arc<Board>>,
    /// Its lock is held while the board is made, and while its totals change.
    board_file: Mutex<O, Option<O::Hidden>>,
    /// Those of the processes that forked this one, which it still has in its memory.
    inherited_boards: Vec<Arc<Board>>,
    census: Mutex<O, O::Census>,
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
            vforks: AtomicU32::new(0),
            execs: AtomicU32::new(0),
            owes_review: AtomicBool::new(false),
            pacing_stopped_until: AtomicU64::new(0),
            next_search: AtomicU64::new(0),
            outlook: Outlook::default(),
            operator: parent.map_or_else(Operator::default, |it| it.operator.inherit()),
            is_observing: AtomicBool::new(false),
            large_splices: Default::default(),
            service: OnceLock::new(),
            board: OnceLock::new(),
            board_file: Mutex::<O, _>::new(None),
            inherited_boards: parent.map_or_else(Vec::new, |parent| {
                parent.inherited_boards.iter().chain(parent.board()).cloned().collect()
            }),
            census: Mutex::<O, _>::default(),
        })
    }

    /// For a child of fork.
    pub fn inherit_service(&self, proof: &O::Forked, parent: &Self) {
        if let Some((service, file)) = parent.service.get() {
            let _ = self.service.set((Arc::clone(service), O::inherit_hidden(proof, file)));
        }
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

    /// Has the kernel keep the SYNs that come to this listener. Its workers will be one service.
    pub fn add_listener(&self, listener: RawFd) {
        if self.is_active() {
            self.lacks_syns.fetch_or(!O::keep_syns(listener), Relaxed);
            let _making = self.board_file.lock();
            self.open_service();
        }
    }

    /// The live switch, as it was no more than `age` before `now`.
    #[inline]
    pub fn switch(&self, now: Nanos, age: Nanos) -> Switch {
        self.operator.switch::<O>(now, age)
    }

    #[inline]
    pub fn has_cpu_quota(&self, now: Nanos) -> bool {
        self.operator.has_cpu_quota::<O>(now)
    }

    #[inline(always)]
    pub fn is_observing(&self) -> bool {
        self.is_observing.load(Relaxed)
    }

    /// Returns whether the process has now made them both ways.
    pub(crate) fn note_large_splice(&self, is_sent: bool) -> bool {
        self.large_splices[usize::from(is_sent)].store(true, Relaxed);
        self.large_splices.iter().all(|has| has.load(Relaxed))
    }

    pub(crate) fn begin_observing(&self) {
        self.is_observing.store(true, Relaxed);
    }

    /// Whether a connection's first send should be a probe. It may be the last, and a lane that
    /// leads out of this network namespace would need what it shows.
    #[inline]
    pub(crate) fn wants_first_probe(&self, fd: RawFd, role: Role) -> bool {
        (role == Role::Client || self.lacks_syns.load(Relaxed))
            && self.is_active()
            && (self.settings().mode != Mode::Observe || self.settings().has_rules())
            && self.resources.reaches_outside()
            && O::on_spare_stack(|| {
                O::peer_address(fd).is_ok_and(|peer| !peer.ip().to_canonical().is_loopback())
            })
    }

    /// For a new connection.
    #[inline]
    pub(crate) fn plan(&self, role: Role) -> Plan {
        self.outlook.plan(role, self.resources.has_links())
    }

    /// Call before a vfork, and in the parent after it.
    pub fn note_vfork(&self, begins: bool) {
        count(&self.vforks, begins);
    }

    /// A child that is no thread will use our memory for as long as it likes.
    pub fn note_memory_lent(&self) {
        self.has_lent_memory.store(true, SeqCst);
    }

    #[inline(always)]
    pub fn is_vforking(&self) -> bool {
        self.vforks.load(SeqCst) > 0
    }

    /// As [`Self::in_borrowed_memory`], with no system call unless a hook has seen such a child begin.
    #[inline]
    pub fn in_memory_that_we_lent(&self) -> bool {
        (self.is_vforking() || self.has_lent_memory.load(SeqCst)) && self.in_borrowed_memory()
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
        count(&self.forks, begins);
    }

    /// Whether a thread is between preparing a fork and finishing it.
    #[inline]
    pub fn is_forking(&self) -> bool {
        self.forks.load(SeqCst) > 0
    }

    /// Call before an exec or the exit, and after an exec that has failed.
    pub fn note_exec(&self, begins: bool) {
        count(&self.execs, begins);
    }

    pub fn is_execing(&self) -> bool {
        self.execs.load(SeqCst) > 0
    }

    /// Whether a lane that came now could escape a fork or an exec that is under way.
    pub(crate) fn is_changing(&self) -> bool {
        self.is_forking() || self.is_vforking() || self.is_execing()
    }

    pub fn stop_pacing_until(&self, time: Nanos) {
        self.pacing_stopped_until.store(time, Relaxed);
    }

    pub fn is_pacing_stopped(&self) -> bool {
        O::now() < self.pacing_stopped_until.load(Relaxed)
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
            O::on_spare_stack(|| {
                let (board, file) = O::create_board()?;
                let board = self.board.get_or_init(|| Arc::new(board.within(self.open_service())));
                self.resources.set_board(board);
                *own_file = Some(file);
                // So that a summary can tell of a process that is killed.
                O::append_to(self.settings().summary_file.as_ref()?, &board.summary_line());
                Some(())
            });
        }
        self.board()
    }

    /// Call with the lock on `board_file`.
    fn open_service(&self) -> Option<Arc<Service>> {
        if self.service.get().is_none() && !self.in_borrowed_memory() {
            let (service, file) = O::create_service(&self.settings().describe())?;
            let _ = self.service.set((Arc::new(service), file));
        }
        self.service.get().map(|(service, _)| Arc::clone(service))
    }

    /// The process is ending.
    pub fn leave_service(&self) {
        let _totals = self.board_file.lock();
        self.board().inspect(|board| board.leave_service());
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
            if self.settings().mode == Mode::Observe || self.is_observing() {
                board.add_time(0, O::process_time());
            }
            O::append_to(path, &board.summary_line());
        }
    }

    pub fn disown_inherited_boards(&self) {
        for board in &self.inherited_boards {
            board.disown();
        }
    }

    pub(crate) fn with_census<T>(&self, work: impl FnOnce(&mut O::Census) -> T) -> T {
        work(&mut self.census.lock())
    }

    pub(crate) fn owe_review(&self) {
        self.owes_review.store(true, Relaxed);
    }

    /// Whether this process must look again at what it shares with relatives that outrank it.
    #[inline]
    pub fn take_review(&self) -> bool {
        self.owes_review.load(Relaxed) && self.owes_review.swap(false, Relaxed)
    }
}

/// The state may have been made between the beginning and the end.
fn count(counter: &AtomicU32, begins: bool) {
    let _ = counter
        .fetch_update(SeqCst, SeqCst, |now| now.checked_add_signed(if begins { 1 } else { -1 }));
}
