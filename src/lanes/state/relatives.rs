//! The parts of a stream's state that pass between forked relatives, as plain words. A relative may
//! have written anything there, so any words make a valid state.

use rsrust_os::{Errno, Os};

use super::{RingState, StreamState};
use crate::challenge::Challenge;
use crate::options::Overridden;
use crate::resume::AwaitedResume;

/// What holds for the socket, whichever relative made it so.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Facts {
    /// Bits that are set once and never cleared.
    pub flags: u64,
    pub error: u64,
    pub overridden: u64,
    /// Where the latest probe ends.
    pub probe: u64,
}

impl Facts {
    /// In the order of [`StreamState::facts`].
    fn flags(self) -> [bool; 7] {
        std::array::from_fn(|bit| self.flags >> bit & 1 != 0)
    }
}

/// What a relative must know in order to read a lane to its end.
pub type Description = [u64; 6];

/// The first word of a description.
const NO_RECORD: u64 = 0;
const NONCE_FROM_UNPROVEN_PEER: u64 = 1;
const NONCE_FROM_PROVEN_PEER: u64 = 2;
const RESUME_RECORD: u64 = 3;

impl StreamState {
    /// A child of fork has none of its parent's threads, and no lane until it takes one over.
    pub fn for_child(&self) -> Self {
        Self {
            raw_readers: 0,
            raw_writers: 0,
            has_lane: false,
            is_lane_wanted: false,
            ring: RingState::default(),
            challenge: None,
            resume: None,
            ..*self
        }
    }

    pub fn has_stray_byte(&self) -> bool {
        self.has_stray_byte
    }

    #[inline(always)]
    pub fn is_in_real_call(&self) -> bool {
        self.raw_readers | self.raw_writers != 0
    }

    #[inline(always)]
    pub fn facts(&self) -> Facts {
        let seen = self.options_seen;
        let flags = [
            self.read_shut,
            self.write_shut,
            seen.send_buffer,
            seen.receive_buffer,
            seen.key,
            !self.identity.can_probe(),
            self.has_stray_byte,
        ];
        Facts {
            flags: flags.into_iter().rev().fold(0, |word, flag| word << 1 | u64::from(flag)),
            error: self.error.map_or(0, |errno| errno.raw_os_error() as u64),
            overridden: self.overridden.map_or(0, Overridden::to_word),
            probe: self.identity.probe_end().cast_unsigned(),
        }
    }

    /// `earlier` is what [`Self::facts`] last had in common with the relatives.
    pub fn learn_facts<O: Os>(&mut self, facts: Facts, earlier: Facts) {
        let [read_shut, write_shut, send_buffer, receive_buffer, key, cannot_probe, has_stray_byte] =
            facts.flags();
        self.shut(read_shut, write_shut);
        self.options_seen.send_buffer |= send_buffer;
        self.options_seen.receive_buffer |= receive_buffer;
        self.options_seen.key |= key;
        self.has_stray_byte |= has_stray_byte;
        let is_errno = (1..4096).contains(&facts.error);
        self.error = is_errno.then(|| Errno::from_raw_os_error(facts.error as i32));
        self.overridden = Overridden::from_word(facts.overridden);
        if facts.probe != earlier.probe {
            self.identity.follow_probe(facts.probe.cast_signed());
            self.identity.note_looped::<O>();
        }
        if cannot_probe {
            self.identity.give_up_probing();
        }
    }

    /// Whether the connection has ended other than by both FINs. A relative may send ours at any
    /// time. It publishes that first, so the `latest` facts are read after the kernel's answer.
    pub fn is_reset<O: Os>(&self, latest: impl FnOnce() -> Facts) -> bool {
        let events = O::poll_now(self.fd, 0);
        if events & libc::POLLHUP == 0 {
            return false;
        }
        let latest = latest();
        let [_, write_shut, ..] = latest.flags();
        let has_error = events & libc::POLLERR != 0 || self.has_error() || latest.error != 0;
        has_error || !(self.write_shut || write_shut)
    }

    pub fn describe(&self) -> Description {
        let (kind, offset, awaited) = match (self.challenge, self.resume) {
            (Some(challenge), _) => {
                let is_proven = challenge.may_receive();
                let kind =
                    if is_proven { NONCE_FROM_PROVEN_PEER } else { NONCE_FROM_UNPROVEN_PEER };
                (kind, 0, Some(AwaitedResume::for_nonce(challenge.expected)))
            }
            (None, Some((offset, awaited))) => (RESUME_RECORD, offset, Some(awaited)),
            (None, None) => (NO_RECORD, 0, None),
        };
        let bytes = AwaitedResume::encode(awaited);
        let word = |at: usize| u64::from_ne_bytes(bytes.as_chunks().0[at]);
        [kind, offset, word(0), word(1), word(2), word(3)]
    }

    pub(crate) fn assume(&mut self, [kind, offset, words @ ..]: Description) {
        let bytes = words.map(u64::to_ne_bytes);
        let awaited = AwaitedResume::decode(&std::array::from_fn(|at| bytes.as_flattened()[at]));
        match kind {
            NO_RECORD => {}
            RESUME_RECORD => self.resume = Some((offset, awaited)),
            _ => {
                let is_proven = kind == NONCE_FROM_PROVEN_PEER;
                self.challenge = Some(Challenge::of_closed_lane(awaited.token(), is_proven));
            }
        }
    }

    /// Relatives have read TCP up to `read`, and have found a record there that ends at `record_end`.
    pub fn follow_tcp(&mut self, read: u64, record_end: u64) {
        self.tcp.read = read;
        if record_end > read {
            self.resume = Some((read, AwaitedResume::discarding(record_end - read)));
        } else {
            self.resume.take_if(|(offset, _)| *offset < read);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Shutdown, TcpListener, TcpStream};
    use std::os::fd::AsRawFd;

    use rsrust_os::linux::Linux;

    use super::*;

    /// Our socket, its state, and the peer's socket.
    fn connect() -> (TcpStream, StreamState, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let state = StreamState { fd: own.as_raw_fd(), ..StreamState::default() };
        (own, state, listener.accept().unwrap().0)
    }

    #[test]
    fn a_fin_from_a_relative_is_no_reset() {
        let (mut own, state, peer) = connect();
        peer.shutdown(Shutdown::Write).unwrap();
        assert_eq!(own.read(&mut [0]).unwrap(), 0);

        let mut relative = state.for_child();
        relative.shut(false, true);
        own.shutdown(Shutdown::Write).unwrap();

        assert!(state.is_reset::<Linux>(|| state.facts()), "the kernel must report a hang-up");
        assert!(!state.is_reset::<Linux>(|| relative.facts()));
    }

    #[test]
    fn a_reset_is_seen_after_a_relative_has_taken_its_error() {
        let (mut own, state, peer) = connect();
        own.write_all(b"unread").unwrap();
        peer.peek(&mut [0]).unwrap();
        drop(peer);

        let mut relative = state.for_child();
        relative.keep_error(Errno::from_io_error(&own.read(&mut [0]).unwrap_err()).unwrap());
        relative.shut(false, true);

        assert!(state.is_reset::<Linux>(|| relative.facts()));
    }
}
