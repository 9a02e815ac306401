//! What an end learns of its connection from the headers of its own packets.
//!
//! Addresses do not name a connection: NAT swaps them, and a dead socket shares them with its
//! successor. The client's initial sequence number does, as NAT keeps it and a proxy does not. A
//! server has it in the SYN. Any end can have it from a *probe*: a send of the program's own bytes,
//! whose packet the kernel loops back.

use std::ffi::c_int;
use std::os::fd::RawFd;

use rsrust_os::time::{MILLISECOND, Nanos};
use rsrust_os::{Buffers, Os, Queue, Result, Segment};
use rsrust_status::{Failure, Reason, Role, Step};

/// A send up to this size is never split, so that writers do not interleave.
pub const WHOLE: usize = 16 << 10;
/// Of a longer send a probe takes about this much, which a new connection can transmit at once.
const PIECE: usize = 8 << 10;
/// After this many probes whose packets never came back, none will.
const MISSES: u8 = 3;
/// A SYN's timestamp is that of the `connect` to within this many milliseconds.
const PROMPT_SYN: u32 = 100;
/// No SYN is sent again after this many.
const LATEST_SYN: u32 = 200_000;

pub const UNPROVEN: Failure =
    Failure::new(Step::Authenticate, libc::ENODATA).because(Reason::Unproven);
pub(crate) const NO_HEADERS: Failure = Failure { errno: libc::EOPNOTSUPP, ..UNPROVEN };
pub(crate) const CROSSED: Failure = Failure { errno: libc::EADDRNOTAVAIL, ..UNPROVEN };

/// Plain data, so that forked relatives can share it.
#[derive(Clone, Copy, Default)]
pub struct Identity {
    /// The client's initial one.
    sequence_number: Option<u32>,
    /// The timestamp in the SYN that a server got.
    syn_timestamp: Option<u32>,
    has_asked_for_syn: bool,
    /// When a client connected, if we saw that.
    connected_at: Option<Nanos>,
    wants_probe: bool,
    /// Until its bytes are acknowledged, its packet may come back again.
    probe: Option<Probe>,
    /// When we last took a packet that had come back.
    looped_at: Option<Nanos>,
    misses: u8,
}

#[derive(Clone, Copy)]
struct Probe {
    /// The kernel's counts of the sequence numbers that had been written with it, and received before.
    written: i64,
    received: i64,
    is_answered: bool,
}

/// What a SYN's timestamp says of the socket that sent it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sender {
    /// This one, or another with the same two IP addresses if timestamps do not cover the ports.
    Alike,
    Another,
    Unknown,
}

impl Identity {
    #[inline]
    pub fn note_connect(&mut self, now: Option<Nanos>) {
        self.connected_at = now;
    }

    /// The client's initial sequence number. If it is not known yet, the next send will probe.
    pub fn sequence_number<O: Os>(
        &mut self,
        fd: RawFd,
        role: Role,
    ) -> std::result::Result<u32, Failure> {
        if role == Role::Server {
            self.syn_timestamp::<O>(fd);
        }
        self.wants_probe = self.sequence_number.is_none();
        self.sequence_number.ok_or(if self.can_probe() { UNPROVEN } else { NO_HEADERS })
    }

    pub(crate) fn syn_timestamp<O: Os>(&mut self, fd: RawFd) -> Option<u32> {
        if !std::mem::replace(&mut self.has_asked_for_syn, true)
            && let Some(syn) = O::take_syn(fd)
        {
            (self.sequence_number, self.syn_timestamp) = (Some(syn.sequence_number), syn.timestamp);
        }
        self.syn_timestamp
    }

    /// For a client.
    pub(crate) fn sender_of<O: Os>(&self, fd: RawFd, syn_timestamp: Option<u32>) -> Sender {
        let lag = || {
            let (then, now) = (syn_timestamp?, O::timestamp(fd)?);
            let age = O::now().checked_sub(self.connected_at?)? / MILLISECOND;
            Some(now.wrapping_sub(then).wrapping_sub(age as u32).cast_signed().unsigned_abs())
        };
        match lag() {
            Some(..=PROMPT_SYN) => Sender::Alike,
            Some(LATEST_SYN..) => Sender::Another,
            _ => Sender::Unknown,
        }
    }

    pub(crate) fn ask_for_probe(&mut self) {
        self.wants_probe = true;
    }

    #[inline]
    pub fn wants_probe(&self) -> bool {
        self.wants_probe && self.can_probe()
    }

    #[inline]
    pub(crate) fn can_probe(&self) -> bool {
        self.misses < MISSES
    }

    /// Whether the kernel may yet show POLLERR for a packet of ours.
    #[inline]
    pub fn is_probing(&self) -> bool {
        self.probe.is_some()
    }

    /// Whether a packet may have come back since `time`.
    #[inline]
    pub fn has_probed_since(&self, time: Nanos) -> bool {
        self.is_probing() || self.looped_at.is_some_and(|looped_at| looped_at >= time)
    }

    /// Call before [`Self::probe`]. If that is cut short, a packet may come back at any time.
    pub fn prepare_probe(&mut self) {
        self.probe = Some(Probe { written: i64::MAX, received: 0, is_answered: true });
    }

    /// The socket's error queue is the program's from now on.
    pub(crate) fn give_up_probing(&mut self) {
        (self.probe, self.misses) = (None, MISSES);
    }

    /// Sends some of the next bytes as a probe. Sends none unless their packet is likely to leave,
    /// and so to come back, before this returns.
    pub(crate) fn probe<O: Os>(
        &mut self,
        fd: RawFd,
        from: &Buffers<'_>,
        flags: c_int,
    ) -> Result<usize> {
        self.probe = None;
        if O::int_option(fd, libc::SOL_SOCKET, libc::SO_TIMESTAMPING) != 0 {
            self.give_up_probing();
            return Ok(0);
        }
        let len = piece::<O>(fd, from.left());
        if O::queued(fd, Queue::Unsent) != Ok(0)
            || O::send_window(fd) < len
            || !O::has_send_room(fd)
        {
            return Ok(0);
        }
        let counts = O::counts(fd).ok().filter(|it| it.written.start() == it.written.end());
        let Some(counts) = counts else { return Ok(0) };
        let sent = O::send_looped(fd, from, len, flags)?;
        let written = counts.written.start() + sent as i64;
        self.probe = Some(Probe { written, received: counts.received, is_answered: false });
        self.wants_probe = false;
        Ok(sent)
    }

    /// Takes the packets that have come back. Returns the probe's first.
    pub(crate) fn collect<O: Os>(&mut self, fd: RawFd, role: Role) -> Option<Segment> {
        let mut probe = self.probe.take()?;
        // Asked first: a packet that has been acknowledged is not transmitted again.
        let is_acknowledged = O::acknowledged(fd).is_none_or(|count| count >= probe.written);
        // A packet comes back from each interface that it passes, and the first is the plainest.
        let first = O::take_looped(fd).ok().map(|first| {
            while O::take_looped(fd).is_ok() {}
            self.looped_at = Some(O::now());
            first
        });
        let segment = first.flatten().filter(|_| !probe.is_answered);
        if let Some(segment) = segment {
            (probe.is_answered, self.misses) = (true, 0);
            self.sequence_number =
                self.sequence_number.or_else(|| probe.solve::<O>(fd, role, segment));
        }
        if !is_acknowledged {
            self.probe = Some(probe);
        } else if !probe.is_answered {
            self.misses += 1;
        }
        segment
    }
}

impl Probe {
    /// The client's initial sequence number.
    fn solve<O: Os>(self, fd: RawFd, role: Role, segment: Segment) -> Option<u32> {
        if role == Role::Client {
            // The count includes the SYN.
            return Some(
                segment
                    .sequence_number
                    .wrapping_add(segment.payload_len)
                    .wrapping_sub(self.written as u32),
            );
        }
        // Unless nothing has arrived meanwhile, we cannot tell how much the packet acknowledged.
        let is_steady = O::counts(fd).is_ok_and(|counts| counts.received == self.received);
        is_steady
            .then(|| segment.acknowledgement.wrapping_sub(self.received as u32).wrapping_sub(1))
    }
}

/// Whole segments, so that Nagle's algorithm treats the rest as it would have.
fn piece<O: Os>(fd: RawFd, len: usize) -> usize {
    if len <= WHOLE {
        return len;
    }
    let segment = O::int_option(fd, libc::IPPROTO_TCP, libc::TCP_MAXSEG).max(1) as usize;
    (PIECE / segment).max(1) * segment
}
