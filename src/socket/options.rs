//! Socket options that a lane overrides, imitates or cannot honour.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{IPPROTO_TCP, SO_LINGER, SOL_SOCKET};
use rsrust_lanes::{Lane, is_traffic_class};
use rsrust_os::{Os, Result};
use rustix::fs::OFlags;

use crate::stream::Stream;

pub const TCP_INQ: c_int = 36;
const TCP_ULP: c_int = 31;
/// SO_TIMESTAMPING, in its old and new forms, which stamps sends too.
const TIMESTAMPING: [c_int; 2] = [37, 65];
/// SO_TIMESTAMP and SO_TIMESTAMPNS, in their old and new forms.
const TIMESTAMPS: [c_int; 4] = [29, 35, 63, 64];

/// Whether setting this option to `value` needs every byte to pass through the kernel.
pub fn needs_kernel(level: c_int, name: c_int, value: c_int) -> bool {
    match (level, name) {
        (SOL_SOCKET, libc::SO_RCVLOWAT) => !(0..=1).contains(&value),
        (SOL_SOCKET, libc::SO_PEEK_OFF) => value >= 0,
        (SOL_SOCKET, name) if TIMESTAMPING.contains(&name) => value != 0,
        (SOL_SOCKET, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_BPF) => true,
        (IPPROTO_TCP, libc::TCP_REPAIR) => value != 0,
        (IPPROTO_TCP, TCP_ULP) => true,
        _ => false,
    }
}

/// Whether the socket got such an option where we did not see it, as from its listener.
pub fn has_kernel_option<O: Os>(fd: RawFd) -> bool {
    let is_set = |name| needs_kernel(SOL_SOCKET, name, O::int_option(fd, SOL_SOCKET, name));
    is_set(libc::SO_RCVLOWAT)
        || is_set(libc::SO_TIMESTAMPING)
        || O::status_flags(fd).contains(OFlags::ASYNC)
}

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
        self.stream.common.stream.overridden()?.get(level, name)
    }

    /// A setsockopt whose first int is `value`. `real` makes the program's call.
    pub fn set(
        &mut self,
        level: c_int,
        name: c_int,
        value: c_int,
        real: impl FnOnce() -> Result<usize>,
    ) -> Result<usize> {
        let (fd, state) = (self.stream.fd(), &mut self.stream.common.stream);
        if state.overridden().is_some_and(|own| own.set_flag(level, name, value)) {
            return Ok(0);
        }
        real()?;
        match state.overridden() {
            Some(own) if (level, name) == (SOL_SOCKET, SO_LINGER) => own.adopt_linger::<O>(fd),
            _ if is_traffic_class(level, name) => _ = self.stream.step(|lane, _| lane.attend(true)),
            _ => self.may_have_changed(),
        }
        Ok(0)
    }

    pub fn may_have_changed(&mut self) {
        self.stream.common.control_data = None;
        self.stream.common.stream.options_may_have_changed::<O>();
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
