//! libc as a simulated program sees it: each call goes to the core as the preloaded library's hook
//! would send it, or straight to the kernel.

mod connections;
mod descriptors;
mod processes;
mod readiness;
mod settings;
mod transfer;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::Arc;

use rsrust_readiness::{Caller, Habits};
use rsrust_registry::service;
use rsrust_socket::SocketId;

pub use self::settings::Preset;
use crate::kernel::Pid;
use crate::machine::{self, ThreadId, world};
use crate::os::Sim;

type Process = rsrust_process::Process<Sim>;

thread_local! {
    /// Never dropped, as a process's memory is not.
    static LIBRARIES: RefCell<BTreeMap<Pid, &'static Process>> = RefCell::default();
    static HABITS: RefCell<BTreeMap<ThreadId, Rc<Habits>>> = RefCell::default();
}

pub fn forget_processes() {
    LIBRARIES.take();
    HABITS.take();
}

#[derive(Clone, Copy)]
pub struct Libc(Option<&'static Process>);

impl rsrust_process::calls::Library for Libc {
    type Os = Sim;

    fn with<T>(self, work: impl FnOnce(&Process) -> T) -> Option<T> {
        self.note(work)
    }

    fn socket(self, fd: RawFd) -> Option<SocketId> {
        self.note(|process| process.table().socket_after_close(fd))?
    }

    fn mature_socket(self, fd: RawFd) -> Option<SocketId> {
        self.0?.table().mature_socket(fd)
    }
}

impl Libc {
    pub const PLAIN: Self = Self(None);

    /// That of the calling process.
    pub fn current() -> Self {
        Self(LIBRARIES.with_borrow(|libraries| libraries.get(&machine::current_process()).copied()))
    }

    /// Starts a program, with these settings or without the library.
    pub fn load(preset: Option<Preset>) -> Self {
        let has_folder = machine::kernel(|kernel| kernel.network.has_folder);
        Self::adopt(preset.map(|preset| rsrust_process::start(preset.settings(has_folder))))
    }

    fn adopt(library: Option<Arc<Process>>) -> Self {
        let libc = Self(library.map(|library| &**Box::leak(Box::new(library))));
        libc.give_to(machine::current_process());
        libc
    }

    fn give_to(self, process: Pid) {
        LIBRARIES.with_borrow_mut(|libraries| match self.0 {
            Some(library) => libraries.insert(process, library),
            None => libraries.remove(&process),
        });
    }

    /// Bookkeeping around a call.
    fn note<T>(self, work: impl FnOnce(&Process) -> T) -> Option<T> {
        self.0.map(|process| machine::guarded(|| work(process)))
    }

    /// A call that may block. `serve` returns `None` for one that is left to `real`.
    fn serve<T>(
        self,
        serve: impl FnOnce(Caller<'_, Sim>) -> Option<T>,
        real: impl FnOnce() -> T,
    ) -> T {
        let thread = world(|world| world.current());
        let habits = HABITS.with_borrow_mut(|all| Rc::clone(all.entry(thread).or_default()));
        let served = self.note(|registry| {
            let outcome = serve(Caller { registry, habits: &habits, number: -1 });
            service::start_if_needed(registry);
            outcome
        });
        let outcome = served.flatten().unwrap_or_else(real);
        machine::cancel_if_due(|| ());
        outcome
    }
}
