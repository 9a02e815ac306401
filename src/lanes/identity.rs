//! What an end learns of its connection from the headers of its own packets.
//!
//! Addresses do not name a connection: NAT swaps them, and a dead socket shares them with its
//! successor. The client's initial sequence number does, as NAT keeps it and a proxy does not. A
//! server has it in the SYN. Any end can have it from a *probe*: a send of the program's own bytes,
//! whose packet the kernel loops back. With the SYN's [salt](Segment::salt) it is the [`Password`].

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;

use rsrust_os::time::{MILLISECOND, Nanos};
use rsrust_os::{Buffers, Os, Queue, Result, Segment};
use rsrust_proof::Password;
use rsrust_settings::Settings;
use rsrust_status::{Failure, Reason, Role, Step};

use crate::greeting::UNTRUSTED;

/// A send up to this size is never split, so that writers do not interleave.
pub const WHOLE: usize = 16 << 10;
/// Of a longer send a probe takes about this much, which a new connection can transmit at once.
const PIECE: usize = 8 << 10;
/// After this many probes whose packets never came back, none will.
const MISSES: u8 = 3;
/// Each proof that is shown in vain may have been a stranger's guess. After this many, a connection
/// stays on TCP.
const GUESSES: u8 = 8;
/// The server's hint makes up for this many packets that a client has not counted.
const HARMLESS_PACKETS: u32 = 3;
/// A SYN's timestamp is that of the `connect` to within this many milliseconds.
const PROMPT_SYN: u32 = 100;
/// No SYN is sent again after this many.
const LATEST_SYN: u32 = 200_000;

pub const UNPROVEN: Failure =
    Failure::new(Step::Authenticate, libc::ENODATA).because(Reason::Unproven);
pub(crate) const NO_HEADERS: Failure = Failure { errno: libc::EOPNOTSUPP, ..UNPROVEN };
const FORESEEABLE: Failure = Failure { errno: libc::EADDRINUSE, ..UNPROVEN };
pub(crate) const CROSSED: Failure = Failure { errno: libc::EADDRNOTAVAIL, ..UNPROVEN };

#[derive(Clone, Copy, Default)]
pub struct Identity {
    password: Option<Password>,
    /// Other packets passed between the kernel's counts and the probe, so the password may be wrong.
    is_rough: bool,
    /// The client's initial sequence number, by the latest probe.
    estimate: Option<u32>,
    /// The timestamp in the SYN that a server got.
    syn_timestamp: Option<u32>,
    has_asked_for_syn: bool,
    /// The client took its addresses over from a socket in TIME_WAIT, whose holder knows the number.
    is_foreseeable: bool,
    guesses: u8,
    /// The source and the destination of our packets, past NAT.
    seen: Option<[(IpAddr, u16); 2]>,
    /// When a client connected, if we saw that.
    connected_at: Option<Nanos>,
    wants_probe: bool,
    /// Until its bytes are acknowledged, its packet may come back again.
    probe: Option<Probe>,
    /// When we last took a packet that had come back.
    looped_at: Option<Nanos>,
    /// The kernel's count of sequence numbers written, with the latest probe of any relative.
    probe_end: i64,
    misses: u8,
}

#[derive(Clone, Copy, Default)]
struct Probe {
    /// The kernel's counts of the sequence numbers that had been written with it, and received before.
    written: i64,
    received: i64,
    /// Its length, and how many packets had been sent before it.
    len: u32,
    packets: u32,
    is_answered: bool,
    /// A relative wrote just before it or just after.
    had_company: bool,
    /// So much was unread that its packet may find no room, which says nothing of the next.
    is_crowded: bool,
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

    /// Until the password is known for certain, the next send will probe.
    pub fn learn<O: Os>(
        &mut self,
        fd: RawFd,
        role: Role,
    ) -> std::result::Result<Password, Failure> {
        if role == Role::Server {
            self.syn_timestamp::<O>(fd);
        }
        self.wants_probe = self.password.is_none() || self.is_rough;
        self.password.ok_or(if self.can_probe() { UNPROVEN } else { NO_HEADERS })
    }

    /// As [`Self::learn`], while the password is fit for a handshake.
    pub fn password<O: Os>(
        &mut self,
        fd: RawFd,
        role: Role,
        settings: &Settings,
    ) -> std::result::Result<Password, Failure> {
        let password = self.learn::<O>(fd, role)?;
        if self.guesses >= GUESSES {
            Err(UNTRUSTED)
        } else if self.is_foreseeable && settings.secret().is_none() {
            Err(FORESEEABLE)
        } else {
            Ok(password)
        }
    }

    /// A handshake counts as a guess before its outcome is known, as that may never be.
    pub fn count_guess(&mut self) {
        self.guesses = self.guesses.saturating_add(1);
    }

    /// The handshake that was counted has succeeded, or has shown no proof.
    pub fn excuse_guess(&mut self) {
        self.guesses = self.guesses.saturating_sub(1);
    }

    pub(crate) fn has_been_guessed_at(&self) -> bool {
        self.guesses > 0
    }

    /// Whether our packets leave with this source and destination. `None` until that is shown.
    pub(crate) fn leaves_with(&self, addresses: [SocketAddr; 2]) -> Option<bool> {
        self.seen.map(|seen| seen == addresses.map(plain))
    }

    /// A trusted peer has shown what a probe would.
    pub(crate) fn note_addresses(&mut self, addresses: [SocketAddr; 2]) {
        self.seen.get_or_insert(addresses.map(plain));
    }

    pub(crate) fn syn_timestamp<O: Os>(&mut self, fd: RawFd) -> Option<u32> {
        if !std::mem::replace(&mut self.has_asked_for_syn, true)
            && let Some(syn) = O::take_syn(fd)
        {
            self.password = Some(Password {
                sequence_number: syn.sequence_number,
                salt: Some(syn.salt),
                servers_sequence_number: None,
            });
            (self.syn_timestamp, self.is_foreseeable) = (syn.timestamp, syn.echoes_timestamp);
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

    /// One at a time, as we could not tell when an earlier one's packet can come back no more.
    #[inline]
    pub fn wants_probe(&self) -> bool {
        self.wants_probe && self.can_probe() && !self.awaits_acknowledgement()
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

    /// False too if a relative was cut short as it sent one, since no end of that can be seen.
    pub(crate) fn awaits_acknowledgement(&self) -> bool {
        self.probe.is_some_and(|probe| probe.written != i64::MAX)
    }

    /// Whether a packet may have come back since `time`.
    #[inline]
    pub fn has_probed_since(&self, time: Nanos) -> bool {
        self.is_probing() || self.looped_at.is_some_and(|looped_at| looped_at >= time)
    }

    /// Call before [`Self::probe`]. If that is cut short, a packet may come back at any time.
    pub fn prepare_probe(&mut self) {
        self.follow_probe(i64::MAX);
    }

    /// Undoes [`Self::prepare_probe`]. The last probe's end stays, for a relative that has yet to see it.
    pub fn cancel_probe(&mut self) {
        self.probe = None;
    }

    #[inline(always)]
    pub(crate) fn probe_end(&self) -> i64 {
        if self.is_probing() && !self.awaits_acknowledgement() { i64::MAX } else { self.probe_end }
    }

    /// A packet that tells us nothing may come back until this much has been acknowledged.
    pub(crate) fn follow_probe(&mut self, written: i64) {
        self.probe = Some(Probe { written, is_answered: true, ..Probe::default() });
        if self.awaits_acknowledgement() {
            self.probe_end = written;
        }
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
        self.cancel_probe();
        if O::int_option(fd, libc::SOL_SOCKET, libc::SO_TIMESTAMPING) != 0 {
            self.give_up_probing();
            return Ok(0);
        }
        // The packet that comes back is charged to the receive buffer, with its overhead.
        let room = O::int_option(fd, libc::SOL_SOCKET, libc::SO_RCVBUF).max(0) as usize / 4;
        let (wanted, window) = (piece::<O>(fd, from.left()), O::send_window(fd).min(room));
        // With nothing in flight, the window may never be wider.
        let fits = wanted <= window || window > 0 && O::queued(fd, Queue::Unacknowledged) == Ok(0);
        if !fits || O::queued(fd, Queue::Unsent) != Ok(0) || !O::has_send_room(fd) {
            return Ok(0);
        }
        let counts = O::counts(fd).ok().filter(|it| it.written.start() == it.written.end());
        let Some(counts) = counts else { return Ok(0) };
        let sent = O::send_looped(fd, from, wanted.min(window), flags)?;
        // A relative may have written since the counts were taken.
        let least = counts.written.start() + sent as i64;
        let written = O::exact_counts(fd).map_or(least, |now| least.max(*now.written.start()));
        self.probe = Some(Probe {
            written,
            received: counts.received,
            len: sent as u32,
            packets: counts.packets_sent,
            is_answered: false,
            had_company: written > least,
            is_crowded: O::queued(fd, Queue::Unread).is_ok_and(|unread| unread > room),
        });
        (self.wants_probe, self.probe_end) = (false, written);
        Ok(sent)
    }

    /// A packet has come back, or may have.
    pub(crate) fn note_looped<O: Os>(&mut self) {
        self.looped_at = Some(O::now());
    }

    /// Takes the packets that have come back.
    pub(crate) fn collect<O: Os>(&mut self, fd: RawFd, role: Option<Role>) {
        let Some(mut probe) = self.probe.take() else { return };
        // Asked first: a packet that has been acknowledged is not transmitted again.
        let is_acknowledged = O::acknowledged(fd).is_none_or(|count| count >= probe.written);
        // A packet comes back from each interface that it passes, and the first is the plainest.
        let first = O::take_looped(fd).ok();
        if first.is_some() {
            while O::take_looped(fd).is_ok() {}
        }
        // If none is there, a relative may have taken it.
        self.note_looped::<O>();
        if let Some((segment, role)) = first.flatten().zip(role).filter(|_| !probe.is_answered) {
            self.seen = Some([segment.source, segment.destination].map(plain));
            (probe.is_answered, self.misses) = (true, 0);
            if self.password.is_none() || self.is_rough {
                self.is_rough = !probe.was_alone::<O>(fd);
                let solved = probe.solve::<O>(fd, role, segment);
                self.password = Some(solved).filter(|it| !self.is_rough || self.risks(role, it));
                self.estimate = Some(solved.sequence_number);
            }
        }
        if !is_acknowledged {
            self.probe = Some(probe);
        } else if !probe.is_answered && !probe.is_crowded {
            self.misses += 1;
        }
    }

    /// Whether to go by a rough probe. A client does, as it may never send again. A server has only such
    /// probes if a peer on its core answers each send before it returns, so it goes by two that agree,
    /// but keeps half its guesses for a better one.
    fn risks(&self, role: Role, password: &Password) -> bool {
        role == Role::Client
            || self.estimate == Some(password.sequence_number) && self.guesses < GUESSES / 2
    }
}

impl Probe {
    /// Whether the kernel's counts still held when its packet left. Every packet that slipped in before
    /// it has moved IPv4's salt, and every byte that arrived its acknowledgement.
    fn was_alone<O: Os>(self, fd: RawFd) -> bool {
        let most = self.len.div_ceil(segment_size::<O>(fd) as u32) + HARMLESS_PACKETS;
        !self.had_company
            && O::counts(fd).is_ok_and(|now| {
                now.received == self.received && now.packets_sent.wrapping_sub(self.packets) <= most
            })
    }

    /// Of the kernel's counts, only a client's of what it has written includes a SYN.
    fn solve<O: Os>(self, fd: RawFd, role: Role, segment: Segment) -> Password {
        let end = segment.sequence_number.wrapping_add(segment.payload_len);
        let own = end.wrapping_sub(self.written as u32);
        let peers = segment.acknowledgement.wrapping_sub(self.received as u32).wrapping_sub(1);
        let (sequence_number, salt, servers) = match role {
            Role::Client => (own, Some(self.salt_of_syn::<O>(fd, segment)), peers),
            Role::Server => (peers, None, own.wrapping_sub(1)),
        };
        Password { sequence_number, salt, servers_sequence_number: Some(servers) }
    }

    /// IPv4's counts the packets. It is a little off if the first SYN was lost.
    fn salt_of_syn<O: Os>(self, fd: RawFd, segment: Segment) -> u16 {
        if segment.source.is_ipv6() {
            return segment.salt;
        }
        let before = self.packets.wrapping_add(self.earlier_parts::<O>(fd, segment));
        segment.salt.wrapping_sub(before as u16)
    }

    /// If the send was split, it is the last part that comes back.
    fn earlier_parts<O: Os>(self, fd: RawFd, segment: Segment) -> u32 {
        match self.len.saturating_sub(segment.payload_len) {
            0 => 0,
            bytes => bytes.div_ceil(segment_size::<O>(fd) as u32),
        }
    }
}

fn segment_size<O: Os>(fd: RawFd) -> usize {
    O::int_option(fd, libc::IPPROTO_TCP, libc::TCP_MAXSEG).max(1) as usize
}

/// Without the flow label and the scope, which a packet's addresses lack.
fn plain(address: SocketAddr) -> (IpAddr, u16) {
    (address.ip(), address.port())
}

/// Whole segments, so that Nagle's algorithm treats the rest as it would have.
fn piece<O: Os>(fd: RawFd, len: usize) -> usize {
    if len <= WHOLE {
        return len;
    }
    let segment = segment_size::<O>(fd);
    (PIECE / segment).max(1) * segment
}
