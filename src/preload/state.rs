//! Where the process's state is kept, and how a forked child comes by its own.
//!
//! The pointer to it is in a page that a child finds zeroed. So the first hook that a child enters
//! knows of the fork, whichever way it was made.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use once_cell::sync::Lazy;
use rsrust_os::linux::guard::HookGuard;
use rsrust_os::linux::window::{NOTHING, NumberCall};
use rsrust_os::linux::{Forked, Linux, signals, wiped};
use rsrust_os::{Processes, Threads};
use rsrust_process::fork::{self, Plan};
use rsrust_readiness::{Caller, Habits};
use rsrust_settings::Settings;

pub type Process = rsrust_process::Process<Linux>;

static SETTINGS: Lazy<Settings> = Lazy::new(|| {
    let (settings, problems) = Settings::load();
    problems.iter().for_each(|problem| Linux::complain(format_args!("{problem}")));
    settings
});
static ACTIVE: AtomicBool = AtomicBool::new(false);
/// The state that was built last, here or in an ancestor. None is ever freed.
static LATEST: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// A fork that a thread is in the midst of. A fork handler may begin another.
struct Fork {
    parent: &'static Process,
    plan: Plan<Linux>,
    depth: u32,
    outer: *mut Fork,
}

thread_local! {
    static HABITS: Habits = const { Habits::new() };
    static FORK: Cell<*mut Fork> = const { Cell::new(ptr::null_mut()) };
    static FORK_DEPTH: Cell<u32> = const { Cell::new(0) };
    /// Keeps a descriptor that another thread is making out of the child.
    static FORK_CALL: Cell<NumberCall> = const { Cell::new(NumberCall::NONE) };
}

/// Runs once, at load. Until then every hook passes its call on.
pub fn start() {
    crate::logging::start(settings());
    ACTIVE.store(!settings().is_off(), Release);
}

#[inline]
pub fn settings() -> &'static Settings {
    &SETTINGS
}

#[inline]
pub fn is_active() -> bool {
    ACTIVE.load(Acquire)
}

/// From now on every hook passes its call on.
pub fn stand_down() {
    ACTIVE.store(false, Release);
    signals::release_faults();
    LATEST.store(ptr::null_mut(), Release);
    wiped::page().state.store(ptr::null_mut(), Release);
}

/// Whether the caller shares our memory but not our descriptors, as a child of vfork does.
pub fn in_borrowed_memory() -> bool {
    is_active() && wiped::owner() != Linux::process_id()
}

/// `None` until the program has made a socket or an epoll set.
#[inline(always)]
pub fn process() -> Option<&'static Process> {
    own().or_else(|| (!LATEST.load(Relaxed).is_null()).then(process_or_new)?)
}

/// As [`process`], but `Err` where that would have work to do.
#[inline(always)]
pub fn try_process() -> Result<Option<&'static Process>, ()> {
    own()
        .map_or_else(|| LATEST.load(Relaxed).is_null().then_some(None).ok_or(()), |it| Ok(Some(it)))
}

#[inline(always)]
fn own() -> Option<&'static Process> {
    // SAFETY: null, or a state that is never freed.
    unsafe { wiped::page().state.load(Acquire).cast::<Process>().as_ref() }
}

#[inline(never)]
pub fn process_or_new() -> Option<&'static Process> {
    own().or_else(|| {
        let _guard = is_active().then(HookGuard::enter)??;
        Linux::on_spare_stack(build);
        own()
    })
}

fn build() {
    let _building = wiped::page().building.lock();
    if own().is_some() || in_borrowed_memory() {
        return;
    }
    // SAFETY: a state that is never freed, and a fork that this thread has not finished.
    let (parent, fork) = unsafe { (LATEST.load(Acquire).as_ref(), FORK.get().as_ref()) };
    let process = match parent {
        None if Linux::is_short_of_memory() => return,
        None if !is_active() || !crate::sandbox::allows_lanes(settings()) => return stand_down(),
        None => {
            signals::catch_faults();
            rsrust_process::start(settings())
        }
        Some(parent) => {
            let plan = fork.filter(|fork| ptr::eq(fork.parent, parent)).map(|fork| &fork.plan);
            // SAFETY: the page was wiped, so this is a child, and it is about to forget `parent`.
            fork::adopt(&unsafe { Forked::new() }, parent, plan)
        }
    };
    let process = Arc::into_raw(process).cast_mut();
    LATEST.store(process, Release);
    wiped::page().state.store(process.cast(), Release);
}

#[inline(always)]
pub fn caller(process: &'static Process) -> Caller<'static, Linux> {
    // SAFETY: the value has no destructor, so it lasts as long as the thread, and a `Caller`
    // cannot leave that.
    let habits = HABITS.with(|habits| unsafe { &*ptr::from_ref(habits) });
    Caller { registry: process, habits, number: -1 }
}

pub extern "C" fn before_fork() {
    let depth = FORK_DEPTH.get() + 1;
    FORK_DEPTH.set(depth);
    if let Some(parent) = process()
        && let Some(_guard) = HookGuard::enter()
        && !in_borrowed_memory()
    {
        Linux::on_spare_stack(|| {
            let (plan, outer) = (fork::prepare(parent), FORK.get());
            FORK.set(Box::into_raw(Box::new(Fork { parent, plan, depth, outer })));
        });
    }
    FORK_CALL.replace(NumberCall::NONE).end();
    FORK_CALL.set(NumberCall::begin(NOTHING));
}

pub extern "C" fn in_parent() {
    FORK_CALL.replace(NumberCall::NONE).end();
    let _guard = HookGuard::enter();
    end_fork();
}

pub extern "C" fn in_child() {
    wiped::note_fork();
    FORK_CALL.replace(NumberCall::NONE).end();
    process();
    in_parent();
}

fn end_fork() {
    let depth = FORK_DEPTH.replace(FORK_DEPTH.get().saturating_sub(1));
    // SAFETY: null, or the box that `before_fork` made on this thread.
    let Some(fork) = unsafe { FORK.get().as_ref() }.filter(|fork| fork.depth == depth) else {
        return;
    };
    let (is_parent, fork) =
        (own().is_some_and(|own| ptr::eq(own, fork.parent)), FORK.replace(fork.outer));
    if is_parent {
        Linux::on_spare_stack(|| {
            // SAFETY: as above, and it has been unlinked.
            let Fork { parent, plan, .. } = *unsafe { Box::from_raw(fork) };
            fork::finish(parent, plan);
        });
    }
}
