//! Sends probes, and keeps their packets from the program's sight.

use std::ffi::c_int;

use libc::{POLLERR, POLLHUP};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Os, Result};

use super::StreamState;
use crate::identity::WHOLE;
use crate::timers::PROBE_ACKNOWLEDGEMENT;

impl StreamState {
    #[inline]
    pub fn wants_probe(&self) -> bool {
        self.identity.wants_probe() && !self.identity.is_probing() && self.is_open_for_sending()
    }

    #[inline]
    pub fn has_probed_since(&self, time: Nanos) -> bool {
        self.identity.has_probed_since(time)
    }

    /// Sends some of the next bytes as a probe, if one can be had now. Returns how many.
    pub fn probe<O: Os>(&mut self, from: &mut Buffers<'_>, flags: c_int) -> usize {
        let (start, is_whole) = (from.done(), from.left() <= WHOLE);
        let probed = self.identity.probe::<O>(self.fd, from, flags);
        self.count_sent(from, probed);
        // No other writer may come between the parts of a short send.
        if is_whole && from.done() > start && from.left() > 0 {
            let rest = O::put(self.fd, &from.to_vec(WHOLE));
            self.count_sent(from, rest);
        }
        self.collect_looped::<O>();
        from.done() - start
    }

    fn count_sent(&mut self, from: &mut Buffers<'_>, outcome: Result<usize>) {
        let sent = outcome.inspect_err(|errno| self.keep_error(*errno)).unwrap_or(0);
        self.tcp_sent += sent as u64;
        from.advance(sent);
    }

    /// Whether a packet may yet come back, so that the kernel's POLLERR cannot be believed.
    #[inline]
    pub fn is_probing<O: Os>(&mut self) -> bool {
        self.collect_looped::<O>();
        self.identity.is_probing()
    }

    #[inline]
    pub fn collect_looped<O: Os>(&mut self) {
        // A child that was forked before the connect has no role, yet may follow a relative's probe.
        if self.identity.is_probing() {
            O::on_spare_stack(|| self.identity.collect::<O>(self.fd, self.role));
        }
    }

    /// Waits for the acknowledgement of a probe, as nobody may be left to take its packet.
    pub fn finish_probing<O: Os>(&mut self) {
        if self.identity.awaits_acknowledgement() {
            O::wait_until(PROBE_ACKNOWLEDGEMENT, || {
                !self.is_probing::<O>() || O::poll_now(self.fd, 0) & POLLHUP != 0
            });
        } else {
            // A relative that was stopped in mid-probe has not said what to wait for.
            self.collect_looped::<O>();
        }
    }

    /// The socket's error queue is the program's from now on.
    pub fn give_up_probing<O: Os>(&mut self) {
        self.finish_probing::<O>();
        self.identity.give_up_probing();
    }

    /// The kernel's events for the socket, less a POLLERR that only a looped packet caused.
    #[inline]
    pub fn true_events<O: Os>(&mut self, events: i16) -> i16 {
        if events & POLLERR == 0 || !self.has_probed_since(0) {
            return events;
        }
        // The packet may come back again between the two steps, though hardly twice.
        let mut shows_error = || {
            self.collect_looped::<O>();
            O::poll_now(self.fd, 0) & POLLERR != 0
        };
        if (0..3).all(|_| shows_error()) { events } else { events & !POLLERR }
    }

    /// Those of `events`, and of the ones that are always reported, which hold now.
    #[inline]
    pub fn poll<O: Os>(&mut self, events: i16) -> i16 {
        self.true_events::<O>(O::poll_now(self.fd, events))
    }
}
