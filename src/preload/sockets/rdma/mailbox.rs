//! Starts, reaches and ends the service thread.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard};

use rsrust_rdma::{CmId, Stream};
use rsrust_status::{Failure, Reason, Step};
use rustix::event::{EventfdFlags, eventfd};

use super::stock::Order;
use super::{Request, service};
use crate::runtime::leaf::lock;
use crate::sockets::connection::Handle;
use crate::sockets::descriptors::hidden::Hidden;
use crate::sys::thread::Thread;
use crate::sys::{self, Errno};

pub enum Letter {
    Call(Request),
    Cancel(Handle),
    /// The lane has woken, or needs the thread sooner than planned.
    Tend(CmId),
    HangUp(CmId, Box<Stream>),
    Stock(Order),
    End(Reason),
}

struct Mailbox {
    letters: Vec<Letter>,
    /// Present while the thread takes letters.
    bell: Option<Arc<Hidden>>,
    /// The latest thread, which may have finished.
    thread: Option<Thread>,
}

static MAILBOX: Mutex<Mailbox> =
    Mutex::new(Mailbox { letters: Vec::new(), bell: None, thread: None });
/// Held by the thread whenever it may be inside the RDMA libraries or the dynamic loader.
static WORKING: Mutex<()> = Mutex::new(());
static SETTING_UP: AtomicBool = AtomicBool::new(false);
static STARTED: AtomicBool = AtomicBool::new(false);

/// Has the service thread find the peer.
pub fn call(request: Request) -> Result<(), Failure> {
    start_with(Letter::Call(request))
}

/// Delivers a letter that brings new work, and starts the thread if need be.
pub fn start_with(letter: Letter) -> Result<(), Failure> {
    let failed = |errno: Errno| Failure::new(Step::StartThread, errno.raw_os_error());
    let mut mailbox = lock(&MAILBOX);
    if mailbox.bell.is_none() {
        // Let go of the last thread first, so that its stack is used again.
        mailbox.thread = None;
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let bell = Arc::new(eventfd(0, flags).and_then(Hidden::of).map_err(failed)?);
        let own_bell = Arc::clone(&bell);
        let thread =
            Thread::spawn(c"rsrust", Box::new(move || service::run(&own_bell))).map_err(failed)?;
        (mailbox.bell, mailbox.thread) = (Some(bell), Some(thread));
        STARTED.store(true, Release);
    }
    SETTING_UP.store(true, Release);
    mailbox.deliver(letter);
    Ok(())
}

pub fn cancel(handle: Handle) {
    post(Letter::Cancel(handle));
}

/// With no thread, the letter is dropped.
pub fn post(letter: Letter) {
    lock(&MAILBOX).deliver(letter);
}

impl Mailbox {
    fn deliver(&mut self, letter: Letter) {
        if let Some(bell) = &self.bell {
            if self.letters.is_empty() {
                let _ = rustix::io::write(bell, &1_u64.to_ne_bytes());
            }
            self.letters.push(letter);
        }
    }
}

pub fn collect() -> Vec<Letter> {
    std::mem::take(&mut lock(&MAILBOX).letters)
}

/// The thread asks to finish, which it may if no letter waits.
pub fn close_if_empty() -> bool {
    let mut mailbox = lock(&MAILBOX);
    let empty = mailbox.letters.is_empty();
    mailbox.bell.take_if(|_| empty);
    empty
}

/// Whether a lane is being set up, as opposed to waited for.
pub fn is_setting_up() -> bool {
    SETTING_UP.load(Acquire)
}

pub fn note_setting_up(busy: bool) {
    let mailbox = lock(&MAILBOX);
    SETTING_UP.store(busy || !mailbox.letters.is_empty() && is_setting_up(), Release);
}

pub fn is_running() -> bool {
    STARTED.load(Acquire)
}

/// Returns once the thread is gone, with everything that it held.
pub fn end_service(reason: Reason) {
    let thread = {
        let mut mailbox = lock(&MAILBOX);
        mailbox.deliver(Letter::End(reason));
        STARTED.store(false, Release);
        mailbox.thread.take()
    };
    if let Some(thread) = thread {
        sys::section::uncancellable(|| thread.join());
    }
}

/// Keeps the thread out of the RDMA libraries, whose locks a child would inherit.
pub fn pause() -> MutexGuard<'static, ()> {
    lock(&WORKING)
}

pub struct FrozenMailbox(MutexGuard<'static, Mailbox>);

pub fn freeze_mailbox() -> FrozenMailbox {
    FrozenMailbox(lock(&MAILBOX))
}

impl FrozenMailbox {
    /// In a forked child, which has no such thread and must not touch its streams.
    pub fn forget_service(mut self) {
        std::mem::forget((std::mem::take(&mut self.0.letters), self.0.thread.take()));
        if let Some(bell) = self.0.bell.take() {
            bell.close_now();
        }
        STARTED.store(false, Release);
        SETTING_UP.store(false, Release);
    }
}
