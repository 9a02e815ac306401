//! The relay process.

use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};

use libc::{IPPROTO_TCP, POLLIN, POLLOUT, SOL_SOCKET, pollfd};
use rsrust_lanes::AwaitedResume;
use rsrust_os::time::{MILLISECOND, NEVER};
use rsrust_os::{Buffers, Errno, Os, RelayJob, Result};
use rsrust_socket::relay::{BUFFER, Request};
use rustix::net::Shutdown;

use super::calls::Calls;

/// Both sockets are set to reset on close until all has been passed on.
pub fn run<O: Os>(RelayJob { sockets, orders }: RelayJob<'_>) {
    match relay::<O>(sockets, orders) {
        Ok(Ending::Recalled) => close_gracefully::<O>(sockets[1]),
        Ok(Ending::Finished) => sockets.into_iter().for_each(close_gracefully::<O>),
        Err(_) => sockets.into_iter().for_each(O::disconnect),
    }
}

enum Ending {
    Finished,
    /// The real socket is a holder's again.
    Recalled,
}

fn close_gracefully<O: Os>(socket: RawFd) {
    O::set_option(socket, SOL_SOCKET, libc::SO_LINGER, [0, 0]);
}

fn relay<O: Os>([real, inner]: [RawFd; 2], orders: &[u8]) -> Result<Ending> {
    let (resume, backlog) = orders.split_first_chunk().ok_or(Errno::INVAL)?;
    for socket in [real, inner] {
        O::set_option(socket, IPPROTO_TCP, libc::TCP_NODELAY, [1]);
    }
    // Finds out that the program has closed its end, and not only shut it down.
    O::set_option(inner, SOL_SOCKET, libc::SO_KEEPALIVE, [1]);
    let resume = Some(AwaitedResume::decode(resume)).filter(|resume| !resume.is_done());
    let mut flows = [Flow::new(real, inner, backlog, resume), Flow::new(inner, real, &[], None)];
    let mut calls = Calls::<O>::open([real, inner]);
    // The last holder has left with all its bytes passed on, so our death would cut nothing short.
    let mut is_flushed = false;
    while flows.iter().any(|flow| !flow.ended) {
        let call = calls.as_ref().map_or(pollfd { fd: -1, events: 0, revents: 0 }, Calls::awaits);
        let mut entries = [flows[0].awaits(), flows[1].awaits(), call];
        let _ = O::poll(&mut entries, NEVER);
        for (flow, _) in flows.iter_mut().zip(entries).filter(|(_, entry)| entry.revents != 0) {
            flow.try_step::<O>()?;
        }
        let [inward, outward] = &mut flows;
        if outward.has_bytes() && std::mem::take(&mut is_flushed) {
            O::reset_on_close(real);
        }
        let Some(calls) = &mut calls else { continue };
        if entries[2].revents != 0 {
            calls.answer();
        }
        let is_stuck = || outward.has_bytes() && O::poll_now(real, POLLOUT) == 0;
        let is_behind = inward.resume.is_some() || !inward.backlog.is_empty();
        if calls.is_recalled() && (inward.ended || outward.ended || is_behind || is_stuck()) {
            calls.refuse();
        }
        match (!outward.has_bytes()).then(|| calls.take_due()).flatten() {
            Some((Request::Flush, _call)) => {
                close_gracefully::<O>(real);
                is_flushed = true;
            }
            Some((Request::Recall, call)) if calls.give_back(call.as_raw_fd(), inward.held()) => {
                return Ok(Ending::Recalled);
            }
            _ => {}
        }
    }
    Ok(Ending::Finished)
}

/// One direction.
struct Flow<'a> {
    from: RawFd,
    to: RawFd,
    backlog: &'a [u8],
    resume: Option<AwaitedResume>,
    buffer: [u8; BUFFER],
    pending: Range<usize>,
    ended: bool,
}

impl<'a> Flow<'a> {
    fn new(from: RawFd, to: RawFd, backlog: &'a [u8], resume: Option<AwaitedResume>) -> Self {
        Self { from, to, backlog, resume, buffer: [0; BUFFER], pending: 0..0, ended: false }
    }

    fn has_bytes(&self) -> bool {
        !self.backlog.is_empty() || !self.pending.is_empty()
    }

    fn held(&self) -> &[u8] {
        &self.buffer[self.pending.clone()]
    }

    fn try_step<O: Os>(&mut self) -> Result<()> {
        self.step::<O>().or_else(|errno| if errno == Errno::AGAIN { Ok(()) } else { Err(errno) })
    }

    fn awaits(&self) -> pollfd {
        let (fd, events) = if self.has_bytes() { (self.to, POLLOUT) } else { (self.from, POLLIN) };
        pollfd { fd: if self.ended { -1 } else { fd }, events, revents: 0 }
    }

    fn step<O: Os>(&mut self) -> Result<()> {
        if !self.backlog.is_empty() {
            self.backlog = &self.backlog[O::put(self.to, self.backlog)?..];
        } else if !self.pending.is_empty() {
            self.pending.start += O::put(self.to, self.held())?;
        } else if let Some(resume) = &mut self.resume {
            resume.advance::<O>(self.from, &mut 0).or(Err(Errno::PROTO))??;
            if self.resume.take_if(|resume| resume.is_done()).is_none() {
                O::nap(MILLISECOND);
            }
        } else {
            let from = self.from;
            self.pending = 0..Buffers::over(&mut self.buffer, |into| O::take(from, into, BUFFER))?;
            self.ended = self.pending.is_empty();
            if self.ended {
                // The kernel has the whole of this direction, and delivers it even if we are killed.
                let _ = O::shutdown(self.to, Shutdown::Write);
                close_gracefully::<O>(self.to);
            }
        }
        Ok(())
    }
}
