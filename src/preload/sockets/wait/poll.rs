//! poll and ppoll.

use std::cell::Cell;

use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDNORM, POLLWRNORM, pollfd};
use smallvec::SmallVec;

use super::spin::{Spinner, Turn};
use super::{Patience, Watch};
use crate::sockets::connection::{Connection, Handle};
use crate::sockets::descriptors::table;
use crate::sockets::lane::{Writable, idle};
use crate::sys::blocking::{self, Mask};
use crate::sys::clock::{self, NEVER, Nanos};
use crate::sys::section::Section;
use crate::sys::{self, Errno, Result};

const READ: i16 = POLLIN | POLLRDNORM;
const WRITE: i16 = POLLOUT | POLLWRNORM;

thread_local! {
    static PATIENCE: Cell<Patience> = Cell::default();
}

/// One of the program's entries that names a socket of ours.
struct Socket {
    index: usize,
    handle: Handle,
    /// Events that the lane vouches for.
    ready: i16,
    watch: Cell<Option<Watch>>,
}

#[derive(Default)]
struct Survey {
    lanes: usize,
    ready: bool,
    ask_kernel: bool,
    /// The longest sleep that misses nothing, if there is a limit.
    nap: Option<Nanos>,
}

struct Poll<'a> {
    asked: &'a mut [pollfd],
    /// What we ask the kernel: `asked` less what lanes answer, then completion channels.
    kernel: SmallVec<[pollfd; 16]>,
    sockets: SmallVec<[Socket; 8]>,
}

pub fn poll(
    section: &Section,
    entries: &mut [pollfd],
    span: Nanos,
    mask: Mask<'_>,
) -> Result<usize> {
    let mut poll = Poll::new(entries);
    let (mut spinner, deadline) = (Spinner::default(), clock::after(span));
    loop {
        let survey = poll.survey();
        let now = clock::now();
        let expired = now >= deadline;
        let turn = match () {
            () if survey.ready || expired && mask.is_none() => None,
            () if survey.lanes == 0 || expired => Some(Turn::Stop),
            () => Some(spinner.turn(section)),
        };
        let lanes_suffice = survey.ready || survey.lanes == poll.asked.len();
        match turn {
            Some(Turn::Stop) => poll.sleep(section, deadline, mask)?,
            Some(Turn::Again) if !survey.ask_kernel => continue,
            None if lanes_suffice && !survey.ask_kernel && PATIENCE.get().may_skip(now) => {}
            _ => {
                let answers = sys::poll(&mut poll.kernel, 0)?;
                PATIENCE.set(PATIENCE.get().after_answer(answers == 0, now));
            }
        }
        match poll.answer() {
            0 if !expired => {}
            ready => return Ok(ready),
        }
    }
}

impl<'a> Poll<'a> {
    fn new(asked: &'a mut [pollfd]) -> Self {
        let mut sockets = SmallVec::new();
        for (index, entry) in asked.iter().enumerate() {
            if let Some(handle) = table::socket(entry.fd) {
                sockets.push(Socket { index, handle, ready: 0, watch: Cell::new(None) });
            } else if table::is_epoll(entry.fd) {
                table::epoll(entry.fd).inspect(|set| set.expose());
            }
        }
        Self { kernel: SmallVec::from_slice(asked), asked, sockets }
    }

    fn survey(&mut self) -> Survey {
        self.kernel.iter_mut().for_each(|entry| entry.revents = 0);
        self.survey_with(|_, _| true)
    }

    /// `prepare` runs first on each socket, and may forbid a sleep.
    fn survey_with(&mut self, prepare: impl Fn(&Socket, &mut Connection) -> bool) -> Survey {
        let mut survey = Survey::default();
        for socket in &mut self.sockets {
            let wanted = self.asked[socket.index].events;
            (socket.ready, self.kernel[socket.index].events) = (0, wanted);
            let Some(mut conn) = socket.handle.claim() else { continue };
            if !prepare(socket, &mut conn) {
                survey.nap = Some(0);
            }
            if let Some(lane) = conn.readiness(wanted & WRITE != 0) {
                survey.lanes += 1;
                survey.ask_kernel |= lane.ask_kernel;
                socket.ready = if lane.readable { wanted & READ } else { 0 };
                match lane.writable {
                    Writable::Yes => socket.ready |= wanted & WRITE,
                    Writable::NotFor(nap) => {
                        survey.nap = Some(nap.min(survey.nap.unwrap_or(NEVER)))
                    }
                    Writable::AskKernel => {}
                }
                if lane.writable != Writable::AskKernel {
                    self.kernel[socket.index].events &= !WRITE;
                }
            }
            if conn.common.error.is_some() {
                (socket.ready, survey.ask_kernel) = (socket.ready | POLLERR, true);
            }
            survey.ready |= socket.ready != 0;
        }
        survey
    }

    fn sleep(&mut self, section: &Section, deadline: Nanos, mask: Mask<'_>) -> Result<()> {
        let span = clock::until(deadline).min(idle::sweep());
        let reading: SmallVec<[bool; 16]> =
            self.asked.iter().map(|entry| entry.events & READ != 0).collect();
        let survey = self.survey_with(|socket, conn| {
            socket.watch.set(conn.watch(reading[socket.index]));
            socket.watch.get().is_some()
        });
        let watches =
            || self.sockets.iter().filter_map(|socket| Some((socket.handle, socket.watch.get()?)));
        self.kernel.extend(
            watches().filter(|(_, watch)| watch.channel.is_some()).map(|(_, watch)| watch.entry()),
        );
        let slept = if survey.ready {
            sys::poll(&mut self.kernel, 0)
        } else {
            let undo = || {
                watches()
                    .for_each(|(handle, watch)| _ = handle.with(|conn| conn.unwatch(watch, true)))
            };
            let span = span.min(survey.nap.unwrap_or(NEVER));
            section.sleep(&undo, || blocking::poll(&mut self.kernel, span, mask))
        };
        let mut channels = self.kernel[self.asked.len()..].iter();
        for (handle, watch) in watches() {
            let fired =
                watch.channel.is_some() && channels.next().is_some_and(|entry| entry.revents != 0);
            handle.with(|conn| conn.unwatch(watch, fired));
        }
        self.sockets.iter().for_each(|socket| socket.watch.set(None));
        self.kernel.truncate(self.asked.len());
        if slept.is_err() {
            self.asked.iter_mut().for_each(|entry| entry.revents = 0);
        }
        slept.map_err(|errno| if errno == Errno::RESTART { Errno::INTR } else { errno })?;
        if survey.lanes > 0 {
            self.survey_with(|_, _| true);
        }
        Ok(())
    }

    fn answer(&mut self) -> usize {
        for (asked, kernel) in self.asked.iter_mut().zip(&self.kernel) {
            asked.revents = kernel.revents;
        }
        for socket in &self.sockets {
            let (entry, kernel) = (&mut self.asked[socket.index], self.kernel[socket.index]);
            entry.revents |= socket.ready;
            if kernel.revents & !WRITE != 0 {
                socket.handle.with(|conn| conn.kernel_has_news = true);
            }
            // A dead socket is writable, so that the sender finds out.
            if kernel.revents & (POLLHUP | POLLERR) != 0 && kernel.events != entry.events {
                entry.revents |= entry.events & WRITE;
            }
        }
        self.asked.iter().filter(|entry| entry.revents != 0).count()
    }
}
