//! poll and epoll, and the loop that every blocking call shares.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{POLLERR, POLLHUP, POLLNVAL, epoll_event, pollfd};
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_os::{Errno, Mask, Result, Waits};

use super::Sim;
use super::descriptors::on_file;
use crate::kernel::{FileId, Kernel};
use crate::machine::{self, Detail, Signal, kernel, syscall, tell, world};

/// Repeats `attempt` while it gives EAGAIN, for up to `span`, as a call of the program's would: a
/// signal ends it, unless it `may_restart`.
pub fn block<T>(
    span: Nanos,
    may_restart: bool,
    mut attempt: impl FnMut(&mut Kernel) -> Result<T>,
) -> Result<T> {
    machine::step();
    let deadline = kernel(|kernel| kernel.now()).saturating_add(span);
    let outcome = machine::wait_for(deadline, || {
        loop {
            match kernel(&mut attempt) {
                Err(Errno::AGAIN) if span > 0 => {}
                outcome => return Some(outcome),
            }
            if machine::interrupt()? != (Signal::Handled { restarts: true }) || !may_restart {
                return Some(Err(Errno::INTR));
            }
        }
    });
    outcome.unwrap_or(Err(Errno::AGAIN))
}

fn whole_milliseconds(span: Nanos) -> Nanos {
    span.checked_next_multiple_of(MILLISECOND).unwrap_or(NEVER)
}

/// Fails with EAGAIN if nothing is ready.
fn scan(kernel: &mut Kernel, process: i32, entries: &mut [pollfd]) -> Result<usize> {
    for entry in &mut *entries {
        entry.revents = match kernel.file(process, entry.fd) {
            Ok(file) => kernel.events(file) & (entry.events | POLLERR | POLLHUP),
            Err(_) if entry.fd < 0 => 0,
            Err(_) => POLLNVAL,
        };
    }
    some_or_again(entries.iter().filter(|entry| entry.revents != 0).count())
}

fn some_or_again(count: usize) -> Result<usize> {
    if count > 0 { Ok(count) } else { Err(Errno::AGAIN) }
}

fn timed_out(outcome: Result<usize>) -> Result<usize> {
    outcome.or_else(|errno| if errno == Errno::AGAIN { Ok(0) } else { Err(errno) })
}

fn tell_of_poll(entries: &[pollfd], span: Nanos) {
    let shown = || entries.iter().map(|entry| (entry.fd, entry.events, entry.revents));
    tell!(Detail::Steps, "    poll for {span} -> {:?}", shown().collect::<Vec<_>>());
}

impl Waits for Sim {
    fn poll(entries: &mut [pollfd], span: Nanos) -> Result<usize> {
        machine::step();
        let (now, process) = world(|world| (world.kernel.now(), world.current_process()));
        let look = || kernel(|kernel| scan(kernel, process, entries)).ok();
        let ready = machine::wait_for(now.saturating_add(whole_milliseconds(span)), look);
        tell_of_poll(entries, span);
        Ok(ready.unwrap_or(0))
    }

    fn blocking_poll(entries: &mut [pollfd], span: Nanos, _: Mask<'_>) -> Result<usize> {
        let process = machine::current_process();
        let outcome = timed_out(block(span, false, |kernel| scan(kernel, process, entries)));
        tell_of_poll(entries, span);
        outcome
    }

    fn epoll_control(
        set: RawFd,
        operation: c_int,
        fd: RawFd,
        events: u32,
        data: u64,
    ) -> Result<()> {
        let call = format_args!("epoll_ctl({set}, {operation}, {fd}, {events:#x}, {data:#x})");
        syscall(call, |kernel, process| {
            let (set, file) = (kernel.file(process, set)?, kernel.file(process, fd)?);
            kernel.epoll_control(set, operation, (file, fd), events, data)
        })
    }

    fn epoll_take(set: RawFd, events: &mut [epoll_event]) -> Result<usize> {
        let count = on_file("epoll_take", set, |kernel, set| kernel.epoll_take(set, events))?;
        let has_own = events[..count].iter().any(|event| event.u64 > u64::from(u32::MAX));
        crate::machine::this_thread(|it| it.was_crowded_out |= has_own && count == events.len());
        Ok(count)
    }

    fn blocking_epoll_wait(
        set: RawFd,
        events: &mut [epoll_event],
        span: Nanos,
        _: Mask<'_>,
    ) -> Result<usize> {
        let file: FileId = on_file("epoll_wait", set, |_, file| Ok(file))?;
        let take = |kernel: &mut Kernel| some_or_again(kernel.epoll_take(file, events)?);
        let outcome = timed_out(block(whole_milliseconds(span), false, take));
        tell!(Detail::Steps, "    epoll_wait({set}) for {span} -> {outcome:?}");
        outcome
    }
}
