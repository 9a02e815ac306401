//! Starts, reaches and ends the service thread.

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use rsrust_os::{Errno, Mutex, Os};
use rsrust_status::{Failure, Reason, Step};

use super::command::{Command, SocketId};
use crate::timers::{FORK_PATIENCE, HANDLER_PATIENCE, LAST_MARKS_AT_EXIT};

pub struct Mailbox<O: Os> {
    queue: Mutex<O, Queue<O>>,
    /// There is work, and no thread has been started for it.
    needs_thread: AtomicBool,
    started: AtomicBool,
    setting_up: AtomicBool,
    /// That set-up waits for a peer that has answered, or that may be opening its device.
    is_near_end: AtomicBool,
    /// A bulk transfer has gone on during set-up, in a call that could not wait.
    outrun: AtomicBool,
    /// The thread may be inside the RDMA libraries or the dynamic loader.
    working: AtomicBool,
    /// It was when this process was forked, so their locks may be held for good.
    libraries_lost: bool,
    forks: AtomicU32,
    /// Links that still have a lane's last mark to deliver.
    finishing: AtomicU32,
}

struct Queue<O: Os> {
    commands: Vec<Command<O>>,
    /// Present while commands are taken.
    doorbell: Option<Arc<O::Hidden>>,
    /// The latest thread, which may have finished.
    thread: Option<O::Thread>,
}

impl<O: Os> Mailbox<O> {
    pub(crate) fn new(parent: Option<&Self>) -> Self {
        Self {
            queue: Mutex::<O, _>::new(Queue { commands: Vec::new(), doorbell: None, thread: None }),
            needs_thread: AtomicBool::new(false),
            started: AtomicBool::new(false),
            setting_up: AtomicBool::new(false),
            is_near_end: AtomicBool::new(false),
            outrun: AtomicBool::new(false),
            working: AtomicBool::new(false),
            libraries_lost: parent
                .is_some_and(|parent| parent.libraries_lost || parent.working.load(SeqCst)),
            forks: AtomicU32::new(0),
            finishing: AtomicU32::new(0),
        }
    }

    /// Posts a command that brings new work. The caller must then see to [`Self::start_thread`].
    pub(crate) fn submit(&self, command: Command<O>) -> Result<(), Failure> {
        let mut queue = self.queue.lock();
        if queue.doorbell.is_none() {
            if self.libraries_lost || O::in_signal_handler() {
                return Err(cannot_start(Errno::DEADLK));
            }
            queue.doorbell = Some(Arc::new(O::eventfd(0).map_err(cannot_start)?));
            self.needs_thread.store(true, Release);
            self.started.store(true, Release);
        }
        self.setting_up.store(true, Release);
        queue.push(command);
        Ok(())
    }

    /// With no thread, the command is dropped.
    pub(crate) fn post(&self, command: Command<O>) {
        self.queue.lock().push(command);
    }

    #[inline]
    pub fn needs_thread(&self) -> bool {
        self.needs_thread.load(Relaxed)
    }

    /// Starts the thread if it is needed. No lock may be held. On failure, returns the connections
    /// that were waiting for it.
    pub fn start_thread(
        &self,
        run: impl FnOnce(Arc<O::Hidden>) + Send + 'static,
    ) -> Result<(), (Failure, Vec<SocketId>)> {
        if O::in_signal_handler() || !self.needs_thread.swap(false, Acquire) {
            return Ok(());
        }
        let mut queue = self.queue.lock();
        let (last_thread, doorbell) = (queue.thread.take(), queue.doorbell.clone());
        drop(queue);
        // Let go of the last thread first, so that its stack is used again.
        drop(last_thread);
        let Some(doorbell) = doorbell else { return Ok(()) };
        let thread = O::spawn(Box::new(move || run(doorbell)));
        let mut queue = self.queue.lock();
        let failure = match thread {
            Ok(thread) => {
                queue.thread = Some(thread);
                return Ok(());
            }
            Err(errno) => cannot_start(errno),
        };
        queue.doorbell = None;
        self.setting_up.store(false, Release);
        let waiting = queue.commands.drain(..).filter_map(|command| match command {
            Command::Connect(request) => Some(request.handle),
            Command::Rsocket(order) => {
                order.refuse(failure);
                None
            }
            _ => None,
        });
        Err((failure, waiting.collect()))
    }

    pub(crate) fn collect(&self) -> Vec<Command<O>> {
        std::mem::take(&mut self.queue.lock().commands)
    }

    /// The thread asks to finish, which it may if no command waits.
    pub(crate) fn close_if_empty(&self) -> bool {
        let mut queue = self.queue.lock();
        let empty = queue.commands.is_empty();
        queue.doorbell.take_if(|_| empty);
        empty
    }

    /// Whether a lane is being set up, as opposed to waited for.
    pub fn is_setting_up(&self) -> bool {
        self.setting_up.load(Acquire)
    }

    /// Whether set-up is doing more than to wait out a silence.
    pub fn is_making_headway(&self) -> bool {
        self.is_setting_up() && (self.working.load(SeqCst) || self.is_near_end.load(Acquire))
    }

    pub fn note_outrun(&self) {
        self.outrun.store(true, Release);
    }

    #[inline]
    pub fn take_outrun(&self) -> bool {
        self.outrun.load(Acquire) && self.outrun.swap(false, Acquire)
    }

    pub(crate) fn note_setting_up(&self, busy: bool, is_near_end: bool) {
        self.is_near_end.store(is_near_end, Release);
        let queue = self.queue.lock();
        self.setting_up.store(busy || !queue.commands.is_empty() && self.is_setting_up(), Release);
    }

    pub(crate) fn note_finishing(&self) {
        self.finishing.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_finished(&self) {
        self.finishing.fetch_sub(1, Release);
    }

    /// Waits briefly, so that peers can tell our leaving from a broken link.
    pub fn await_finished(&self) {
        O::wait_until(LAST_MARKS_AT_EXIT, || self.finishing.load(Acquire) == 0);
    }

    /// Whether there may be a thread.
    pub fn has_started(&self) -> bool {
        self.started.load(Acquire)
    }

    /// Returns once the thread is gone, with everything that it held.
    pub fn end_thread(&self, reason: Reason) {
        let mut queue = self.queue.lock();
        queue.push(Command::End(reason));
        self.started.store(false, Release);
        let thread = queue.thread.take();
        drop(queue);
        thread.into_iter().for_each(O::join);
    }

    /// Keeps the thread out of the RDMA libraries, whose locks a child would inherit, until
    /// [`Self::end_fork`]. Either side may give up waiting: the child then does without RDMA.
    pub fn begin_fork(&self) {
        self.forks.fetch_add(1, SeqCst);
        let patience = if O::in_signal_handler() { HANDLER_PATIENCE } else { FORK_PATIENCE };
        O::wait_until(patience, || !self.working.load(SeqCst));
    }

    pub fn end_fork(&self) {
        self.forks.fetch_sub(1, SeqCst);
    }

    pub(crate) fn begin_work(&self) {
        O::wait_until(FORK_PATIENCE, || {
            self.working.store(self.forks.load(SeqCst) == 0, SeqCst);
            self.working.load(Relaxed) && self.forks.load(SeqCst) == 0
        });
        self.working.store(true, SeqCst);
    }

    pub(crate) fn end_work(&self) {
        self.working.store(false, SeqCst);
    }
}

impl<O: Os> Queue<O> {
    fn push(&mut self, command: Command<O>) {
        if let Some(doorbell) = &self.doorbell {
            if self.commands.is_empty() {
                O::notify(doorbell.as_raw_fd());
            }
            self.commands.push(command);
        }
    }
}

fn cannot_start(errno: Errno) -> Failure {
    Failure::new(Step::StartThread, errno.raw_os_error())
}
