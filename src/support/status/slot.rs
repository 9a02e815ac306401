//! One connection's entry on the board.

use std::array;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::layout::{PATHS, SLOT_WORDS, decode_failure, encode_failure, slot as at};
use crate::ledger::Ledger;
use crate::{Failure, Path, Reason, Role, Traffic};

/// The writer's side. Updates are plain loads and stores: callers serialise the writers of a slot.
#[repr(transparent)]
pub struct Slot([AtomicU64; SLOT_WORDS]);

impl Slot {
    /// Starts a new connection here: on TCP, not yet busy, with no bytes counted.
    #[inline]
    pub fn open(&self, fd: RawFd, role: Role) {
        let generation = (self.get(at::IDENTITY) >> 8).wrapping_add(1);
        // A connection that was never busy has written to only the first cache line.
        let used = if self.has_changed() { SLOT_WORDS } else { at::IDENTITY };
        (0..used).filter(|word| *word != at::IDENTITY).for_each(|word| self.set(word, 0));
        self.set_fd(fd);
        self.0[at::IDENTITY].store(generation << 8 | role as u64, Ordering::Release);
    }

    /// Names another descriptor for the same socket, once the first has been closed.
    #[inline]
    pub fn set_fd(&self, fd: RawFd) {
        self.set(at::FD, fd.cast_unsigned().into());
    }

    /// `device` is empty except for RDMA, and is cut to 24 bytes.
    pub fn set_path(&self, path: Path, ring_size: usize, device: &str) {
        match self.charged_reason() {
            // An offer that was taken in the end went unanswered only while the peer was not busy.
            Some(Reason::NotBusy | Reason::PlainPeer) if path != Path::Tcp => {
                self.charge(Reason::Connecting);
            }
            Some(reason) if path != Path::Tcp || reason == Reason::Overflow => self.charge(reason),
            _ => {}
        }
        let lane = match path {
            Path::Tcp => self.get(at::ROUTE) >> 8 & 0xff,
            lane => lane as u64,
        };
        self.set(at::ROUTE, (ring_size as u64) << 16 | lane << 8 | path as u64);
        (at::DEVICE..).zip(encode_device(device)).for_each(|(word, value)| self.set(word, value));
    }

    pub fn set_place(&self, Place { file, row }: Place) {
        self.set(at::FILE, file);
        self.set(at::ROW, row as u64);
    }

    pub fn set_backlog(&self, Backlog { unread, unsent }: Backlog) {
        self.set(at::UNREAD, unread);
        self.set(at::UNSENT, unsent);
    }

    /// Bytes from before any cause was known are charged to the first that is found.
    pub fn set_reason(&self, reason: Reason) {
        match self.charged_reason() {
            Some(Reason::NotBusy | Reason::Connecting | Reason::PlainPeer) | None => {}
            Some(old) => self.charge(old),
        }
        self.set(at::REASON, reason as u64);
    }

    /// Records the failure, and its reason as the connection's.
    ///
    /// A peer that has had a lane, or has answered, is not plain. Its silence leaves standing the
    /// reason that came of that, unless it has passed.
    pub fn set_failure(&self, failure: Failure) {
        use Reason::{Budget, PeerLeft, Protocol, UnmappedUser, Untrusted, Version};
        let has_answered = matches!(
            self.charged_reason(),
            Some(Budget | PeerLeft | Protocol | UnmappedUser | Untrusted | Version)
        );
        let has_had_lane = self.get(at::ROUTE) >> 8 & 0xff != 0;
        if failure.reason == Reason::PlainPeer && (has_answered || has_had_lane) {
            if matches!(self.charged_reason(), Some(Reason::Idle | Reason::Connecting)) {
                self.set_reason(Reason::PeerLeft);
            }
            return;
        }
        for (word, value) in (at::FAILURE..).zip(encode_failure(failure)) {
            self.set(word, value);
        }
        self.set_reason(failure.reason);
    }

    /// Returns the count as it was.
    #[inline(always)]
    pub fn add_sent(&self, path: Path, bytes: usize) -> u64 {
        self.add(at::SENT + path as usize, bytes)
    }

    /// As [`Self::add_sent`].
    #[inline(always)]
    pub fn add_received(&self, path: Path, bytes: usize) -> u64 {
        self.add(at::RECEIVED + path as usize, bytes)
    }

    /// All that there is to know of a connection which is still as it was opened.
    #[inline]
    pub(crate) fn traffic_if_never_busy(&self) -> Option<Traffic> {
        let tcp = Path::Tcp as usize;
        (!self.has_changed() && self.get(at::IDENTITY) as u8 != 0).then(|| Traffic {
            sent: self.get(at::SENT + tcp),
            received: self.get(at::RECEIVED + tcp),
        })
    }

    /// A connection that writes a later word has written one of these too.
    #[inline]
    fn has_changed(&self) -> bool {
        [at::ROUTE, at::REASON, at::FAILURE].map(|word| self.get(word)) != [0; 3]
    }

    pub(crate) fn words(&self) -> [u64; SLOT_WORDS] {
        array::from_fn(|word| self.get(word))
    }

    #[inline]
    pub(crate) fn free(&self) {
        self.set(at::IDENTITY, self.get(at::IDENTITY) & !0xff);
    }

    fn charged_reason(&self) -> Option<Reason> {
        charged_reason(self.get(at::ROUTE), self.get(at::REASON))
    }

    fn charge(&self, reason: Reason) {
        let tcp = Path::Tcp as usize;
        let mut ledger = Ledger(array::from_fn(|word| self.get(at::LEDGER + word)));
        ledger
            .charge(reason, self.get(at::SENT + tcp).saturating_add(self.get(at::RECEIVED + tcp)));
        (at::LEDGER..).zip(ledger.0).for_each(|(word, value)| self.set(word, value));
    }

    #[inline(always)]
    fn add(&self, word: usize, bytes: usize) -> u64 {
        let before = self.get(word);
        self.set(word, before.wrapping_add(bytes as u64));
        before
    }

    #[inline]
    fn get(&self, word: usize) -> u64 {
        self.0[word].load(Ordering::Relaxed)
    }

    #[inline]
    fn set(&self, word: usize, value: u64) {
        self.0[word].store(value, Ordering::Relaxed);
    }
}

/// The reason that TCP bytes are now charged to.
fn charged_reason(route: u64, reason: u64) -> Option<Reason> {
    match Path::from_code(route as u8)? {
        Path::Tcp => Reason::from_code(reason as u8),
        Path::Shm | Path::Rdma => Some(Reason::Overflow),
    }
}

/// Where a lane in shared memory is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// An inode.
    pub file: u64,
    pub row: usize,
}

/// Bytes that have come and that the program has not read, and bytes that have yet to reach the peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub unread: u64,
    pub unsent: u64,
}

/// A checked copy of an open slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    /// With `generation`, tells this connection from every other that the board has held.
    pub index: u32,
    pub generation: u64,
    pub fd: RawFd,
    pub role: Role,
    pub path: Path,
    /// The latest lane it had, or TCP if it never had one.
    pub best_path: Path,
    pub ring_size: u64,
    /// Why it is on TCP. `None` for a code from a later release.
    pub reason: Option<Reason>,
    /// The latest failure, which may be older than `reason`.
    pub failure: Option<Failure>,
    /// That of its latest lane in shared memory.
    pub place: Place,
    /// What an RDMA lane held when it was last visited.
    pub backlog: Backlog,
    traffic: [Traffic; PATHS],
    ledger: Ledger,
    device: Device,
}

impl Connection {
    /// `None` for a free or nonsensical slot. Does not allocate.
    pub(crate) fn decode(index: u32, words: &[u64; SLOT_WORDS]) -> Option<Self> {
        let mut connection = Self {
            index,
            generation: words[at::IDENTITY] >> 8,
            fd: words[at::FD] as RawFd,
            role: Role::from_code(words[at::IDENTITY] as u8)?,
            path: Path::from_code(words[at::ROUTE] as u8)?,
            best_path: Path::from_code((words[at::ROUTE] >> 8) as u8)?,
            ring_size: words[at::ROUTE] >> 16,
            reason: Reason::from_code(words[at::REASON] as u8),
            failure: decode_failure(&words[at::FAILURE..]),
            place: Place { file: words[at::FILE], row: words[at::ROW] as usize },
            backlog: Backlog { unread: words[at::UNREAD], unsent: words[at::UNSENT] },
            traffic: array::from_fn(|path| Traffic {
                sent: words[at::SENT + path],
                received: words[at::RECEIVED + path],
            }),
            device: array::from_fn(|word| words[at::DEVICE + word]),
            ledger: Ledger(array::from_fn(|word| words[at::LEDGER + word])),
        };
        if let Some(reason) = charged_reason(words[at::ROUTE], words[at::REASON]) {
            connection.ledger.charge(reason, connection.traffic(Path::Tcp).both_ways());
        }
        Some(connection)
    }

    /// The bytes, both ways, that each reason has left on TCP.
    pub fn tcp_bytes_by_reason(&self) -> impl Iterator<Item = (Reason, u64)> {
        self.ledger.entries()
    }

    pub fn traffic(&self, path: Path) -> Traffic {
        self.traffic[path as usize]
    }

    /// The RDMA device, in printable ASCII whatever the board held.
    pub fn device(&self) -> String {
        decode_device(self.device)
    }
}

pub(crate) type Device = [u64; at::DEVICE_WORDS];

pub(crate) fn encode_device(name: &str) -> Device {
    let mut name = name.bytes();
    array::from_fn(|_| u64::from_le_bytes(array::from_fn(|_| name.next().unwrap_or(0))))
}

pub(crate) fn decode_device(device: Device) -> String {
    let name = device.into_iter().flat_map(u64::to_le_bytes).take_while(|byte| *byte != 0);
    name.map(|byte| if byte.is_ascii_graphic() { char::from(byte) } else { '?' }).collect()
}
