//! What a lane has accepted, and TCP must carry instead.

use rsrust_lane::resume::HEADER;
use rsrust_os::time::Nanos;
use rsrust_os::{Errno, Os};

use crate::state::StreamState;
use crate::timers::NOTICE_DELAY;

/// Bytes that must go over TCP before any others.
#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    /// An empty resume record, which only tells the peer to stop waiting for one: when it is due,
    /// and the TCP offset at which it is still of use.
    notice: Option<(Nanos, u64, [u8; HEADER])>,
}

impl Outbox {
    #[inline]
    pub fn owes_bytes(&self) -> bool {
        !self.bytes.is_empty()
    }

    pub fn owes_notice(&self) -> bool {
        self.notice.is_some()
    }

    /// Returns false if there is no memory for them.
    #[must_use]
    pub fn add(&mut self, parts: &[&[u8]]) -> bool {
        let fits = self.bytes.try_reserve(parts.iter().map(|part| part.len()).sum()).is_ok();
        parts.iter().filter(|_| fits).for_each(|part| self.bytes.extend_from_slice(part));
        fits
    }

    pub fn plan_notice<O: Os>(&mut self, tcp_offset: u64, header: [u8; HEADER]) {
        self.notice = Some((O::after(NOTICE_DELAY), tcp_offset, header));
    }

    pub fn hasten_notice(&mut self) {
        self.notice.iter_mut().for_each(|(due, ..)| *due = 0);
    }

    /// Gives the kernel what it takes now.
    #[cold]
    pub fn flush<O: Os>(&mut self, state: &mut StreamState) {
        if let Some((due, offset, header)) = self.notice {
            let needless =
                offset != state.tcp_sent || self.owes_bytes() || !state.is_open_for_sending();
            if needless || O::now() >= due {
                self.notice = None;
                if !needless && O::poll_now(state.fd, libc::POLLRDHUP) == 0 {
                    self.bytes = header.to_vec();
                }
            }
        }
        while self.owes_bytes() {
            match O::put(state.fd, &self.bytes) {
                Ok(sent) => {
                    self.bytes.drain(..sent);
                    state.tcp_sent += sent as u64;
                }
                Err(Errno::AGAIN) => return,
                Err(errno) => {
                    self.bytes.clear();
                    state.keep_error(errno);
                }
            }
        }
        self.bytes = Vec::new();
    }
}
