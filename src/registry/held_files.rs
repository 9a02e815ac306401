//! The pipes and files of the splices and sendfiles that are under way.
//!
//! The kernel's call holds a file and not its number. Ours gets a copy when another thread closes
//! the number. One made sooner would cost the program its record locks when we closed it.

use std::os::fd::RawFd;

use rsrust_os::{Mutex, Os};
use rsrust_socket::SocketId;

pub struct HeldFiles<O: Os>(pub Mutex<O, Vec<Option<HeldFile<O>>>>);

impl<O: Os> Default for HeldFiles<O> {
    fn default() -> Self {
        Self(Default::default())
    }
}

pub struct HeldFile<O: Os> {
    pub socket: SocketId,
    /// `None` once the program has closed it.
    pub number: Option<RawFd>,
    pub copy: Option<O::Hidden>,
    /// The call has taken bytes from its pipe, and has yet to send them.
    pub has_bytes: bool,
}

impl<O: Os> HeldFile<O> {
    pub fn make_copy(&mut self) {
        if let (Some(number), None) = (self.number, &self.copy) {
            self.copy = O::hide(number).ok();
        }
    }
}
