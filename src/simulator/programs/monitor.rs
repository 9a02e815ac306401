//! A second thread that polls the epoll set on which a task waits, as Go's monitor thread does.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::rc::Rc;

use libc::{POLLIN, epoll_event};
use rsrust_os::time::NEVER;

use super::calls::{random, timed};
use crate::hooks::Libc;
use crate::machine::{self, kernel};

/// The monitor drops what it is told, so the set must be level-triggered.
pub fn beside<T>(libc: Libc, set: RawFd, wait: impl FnOnce() -> T) -> T {
    let process = machine::current_process();
    let file = kernel(|kernel| kernel.file(process, set)).expect("the set is open");
    let is_over = Rc::new(Cell::new(false));
    let must_end = Rc::clone(&is_over);
    let monitor = machine::spawn(process, "monitor", move || {
        let is_ready = || kernel(|kernel| kernel.events(file)) & POLLIN != 0;
        for _ in 0..=random(4) {
            machine::wait_for(NEVER, || (must_end.get() || is_ready()).then_some(()));
            for _ in 0..=random(3) {
                let mut events = [epoll_event { events: 0, u64: 0 }; 4];
                timed(true, || libc.epoll_wait(set, &mut events, 0)).expect("poll the set");
            }
        }
        kernel(|kernel| kernel.note_change());
    });
    let outcome = wait();
    is_over.set(true);
    kernel(|kernel| kernel.note_change());
    let has_ended = || !machine::world(|world| world.threads_of(process).contains(&monitor));
    machine::wait_for(NEVER, || has_ended().then_some(()));
    outcome
}
