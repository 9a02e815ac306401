//! Socket options that a lane overrides, imitates or cannot honour.

mod decisions;

use std::ffi::c_int;

use libc::{IPPROTO_TCP, SO_LINGER, SOL_SOCKET};
use rsrust_lanes::{Lane, Overridden};
use rsrust_os::{Os, Result};
use rsrust_status::{Failure, Reason, Step};

pub use self::decisions::{Decision, TCP_INQ, TCP_ULP, TLS, decide, needs_kernel};
use self::decisions::{KEYS, RECEIVE_BUFFER, SEND_BUFFER, TIMESTAMPING, TIMESTAMPS};
use crate::common::Evidence;
use crate::stream::Stream;

pub const NEEDS_KERNEL: Failure =
    Failure::new(Step::CheckOptions, libc::EOPNOTSUPP).because(Reason::Unsupported);

/// What a recvmsg with room for control data gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ControlData {
    None,
    /// TCP_INQ: how much is left to read.
    Unread,
    /// Only the kernel can give them.
    Timestamps,
}

pub struct Options<'a, O: Os> {
    pub(crate) stream: &'a mut Stream<O>,
}

impl<O: Os> Options<'_, O> {
    /// The answer to a getsockopt, where it is not the kernel's: one int, or two for a linger.
    pub fn get(&mut self, level: c_int, name: c_int) -> Option<([c_int; 2], usize)> {
        if (level, name) == (SOL_SOCKET, libc::SO_ERROR) {
            self.stream.step(|lane, state| lane.check_peer(state));
            let errno = self.stream.common.stream.take_error::<O>()?;
            return Some(([errno.raw_os_error(), 0], 1));
        }
        let (fd, state) = (self.stream.fd(), &mut self.stream.common.stream);
        match state.overridden() {
            Some(own) => own.get(level, name),
            // Once the lock is let go, a lane may come and set its own value.
            None => Overridden::get_from_kernel::<O>(fd, level, name),
        }
    }

    /// A setsockopt whose first int is `value`, if it has one. `real` makes the program's call.
    pub fn set(
        &mut self,
        (level, name): (c_int, c_int),
        value: Option<c_int>,
        real: impl FnOnce() -> Result<usize>,
    ) -> Result<usize> {
        let (fd, state) = (self.stream.fd(), &mut self.stream.common.stream);
        if let (Some(own), Some(value)) = (state.overridden(), value)
            && own.set_flag(level, name, value)
        {
            return Ok(0);
        }
        real()?;
        if let (Some(own), (SOL_SOCKET, SO_LINGER)) = (state.overridden(), (level, name)) {
            own.adopt_linger::<O>(fd);
            return Ok(0);
        }
        if level == SOL_SOCKET && TIMESTAMPING.contains(&name) && value != Some(0) {
            state.give_up_probing::<O>();
        }
        let seen = state.options_seen();
        seen.send_buffer |= level == SOL_SOCKET && SEND_BUFFER.contains(&name);
        seen.receive_buffer |= level == SOL_SOCKET && RECEIVE_BUFFER.contains(&name);
        seen.key |= level == IPPROTO_TCP && KEYS.contains(&name);
        self.may_have_changed();
        self.stream.step_rdma(|lane, state| lane.check_options(state));
        if decide(level, name) != Decision::Served {
            self.leave_lane_if_needed();
        }
        Ok(0)
    }

    /// The program has set the file's status flags. With `signals`, it has asked for SIGIO.
    pub fn flags_were_set(&mut self, signals: bool) {
        let was_nonblocking = self.stream.state().blocking().nonblocking;
        self.may_have_changed();
        // A socket that stops blocking is on its way to other code, which may wait in other ways.
        if self.stream.state().blocking().nonblocking && !was_nonblocking {
            self.stream.common.waiters.evidence = Evidence::None;
        }
        if signals {
            self.leave_lane_if_needed();
        }
    }

    pub fn may_have_changed(&mut self) {
        self.stream.common.control_data = None;
        self.stream.common.stream.options_may_have_changed::<O>();
        self.stream.step_shm(|lane, state| lane.announce_buffer(state));
    }

    fn leave_lane_if_needed(&mut self) {
        if self.stream.state().has_lane() && needs_kernel::<O>(self.stream.fd()) {
            self.stream.retire(NEEDS_KERNEL.reason);
        }
    }

    /// Always `None` without a lane, since the kernel then does the work.
    pub fn control_data(&mut self) -> ControlData {
        let fd = self.stream.fd();
        if !self.stream.state().has_lane() {
            return ControlData::None;
        }
        let is_set = |level, name| O::int_option(fd, level, name) != 0;
        let stamped = || TIMESTAMPS.into_iter().any(|name| is_set(SOL_SOCKET, name));
        let known = &mut self.stream.common.control_data;
        match *known.get_or_insert_with(|| [stamped(), is_set(IPPROTO_TCP, TCP_INQ)]) {
            [true, _] => ControlData::Timestamps,
            [_, true] => ControlData::Unread,
            _ => ControlData::None,
        }
    }
}
