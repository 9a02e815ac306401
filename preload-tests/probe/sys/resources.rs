//! Limits on a process, and what its calls cost it.

use std::ffi::c_int;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use super::Plain;

/// Matches `enum echo_style` in stack.c.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub enum EchoStyle {
    Blocking,
    Messages,
    Polling,
    Selecting,
    Epolling,
}

#[link(name = "stack", kind = "static")]
unsafe extern "C" {
    /// Echoes to the end of the stream in a new thread. Returns the most stack that a call used.
    pub safe fn stack_used_to_echo(style: EchoStyle, fd: c_int) -> usize;
}

pub fn under_limit<T>(resource: Resource, limit: u64, work: impl FnOnce() -> T) -> T {
    let before = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(limit), ..before }).unwrap();
    let result = work();
    setrlimit(resource, before).unwrap();
    result
}

/// This thread, and those that it starts later.
pub fn stay_on_this_core() {
    let mut cores = CpuSet::new();
    cores.set(sched_getcpu());
    sched_setaffinity(None, &cores).unwrap();
}

/// When this thread is woken, it does not take the core from another.
pub fn never_preempt() {
    use libc::sched_setscheduler;
    let priority = libc::sched_param { sched_priority: 0 };
    call!(sched_setscheduler(0, libc::SCHED_BATCH, &priority)).unwrap();
}

impl Plain for libc::rusage {}

/// How often this thread gives up the processor of its own accord.
pub fn sleeps_during(work: impl FnOnce()) -> usize {
    use libc::getrusage;
    let sleeps = || {
        let mut usage = libc::rusage::zeroed();
        call!(getrusage(libc::RUSAGE_THREAD, &mut usage)).unwrap();
        usage.ru_nvcsw as usize
    };
    let before = sleeps();
    work();
    sleeps() - before
}
