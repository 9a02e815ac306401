//! Where a connection's stream stands, on TCP and on its lane.

mod probing;
mod records;
mod relatives;

use std::ffi::c_int;
use std::os::fd::RawFd;

use rsrust_lane::TcpView;
use rsrust_lane::ring::{Receiver, Sender};
use rsrust_os::time::Nanos;
use rsrust_os::{Counts, Errno, Os};
use rsrust_status::{Reason, Role};

pub use self::relatives::{Description, Facts};
use crate::challenge::Challenge;
use crate::heartbeat::Heartbeat;
use crate::identity::Identity;
use crate::options::{Blocking, Bounds, OptionsSeen, Overridden};
use crate::resume::AwaitedResume;

/// Our ends of a shared-memory lane.
#[derive(Clone, Copy, Default)]
pub(crate) struct RingState {
    pub sender: Sender,
    pub receiver: Receiver,
    /// The terms last set on the incoming gate.
    pub terms: u64,
    /// The latest record has a byte on TCP, so the kernel knows if it is never read.
    pub last_has_wake_byte: bool,
    /// Rises with each small record that needs a wake byte while the one before is unread.
    pub needless_wakes: u16,
    /// Sends that have found the outgoing ring at its end, since it last grew for that.
    pub laps: u8,
    /// The payload of all our records.
    pub sent: u64,
    /// The relative from which we took the lane, and when, until it is known to owe TCP nothing.
    pub former_owner: Option<(i32, Nanos)>,
}

/// Each process that holds the socket has its own.
#[derive(Clone, Copy, Default)]
pub struct StreamState {
    /// The number that we use for our own calls.
    pub(crate) fd: RawFd,
    pub(crate) role: Option<Role>,
    pub(crate) tcp: TcpView,
    pub(crate) tcp_sent: u64,
    /// Threads inside a real receive or send, whose bytes are not counted yet.
    pub(crate) raw_readers: u32,
    pub(crate) raw_writers: u32,
    pub(crate) read_shut: bool,
    pub(crate) write_shut: bool,
    /// An error that we took from the kernel, or that a lane caused, and still owe the program.
    pub(crate) error: Option<Errno>,

    /// A relative may put a wake byte on TCP at any time, so no count can be trusted again.
    pub(crate) has_stray_byte: bool,
    pub(crate) has_lane: bool,
    /// A relative waits for the lane's owner to let go of it.
    pub(crate) is_lane_wanted: bool,
    pub(crate) generation: u32,
    /// The lane takes no new bytes, and ends once it has been read.
    pub(crate) retiring: Option<Reason>,
    pub(crate) ring: RingState,
    pub(crate) identity: Identity,
    /// Until both ends are sure of the lane, and no nonce can come.
    pub(crate) challenge: Option<Challenge>,
    /// The TCP offset at which a resume record or a nonce record may come.
    pub(crate) resume: Option<(u64, AwaitedResume)>,
    pub(crate) heartbeat: Heartbeat,
    pub(crate) blocking: Blocking,
    pub(crate) bounds: Bounds,
    pub(crate) options_seen: OptionsSeen,
    pub(crate) overridden: Option<Overridden>,
}

impl StreamState {
    #[inline]
    pub fn fd(&self) -> RawFd {
        self.fd
    }

    #[inline]
    pub fn set_fd(&mut self, fd: RawFd) {
        self.fd = fd;
    }

    /// `None` until the socket connects.
    #[inline]
    pub fn role(&self) -> Option<Role> {
        self.role
    }

    pub fn connect_as(&mut self, role: Role) {
        self.role = Some(role);
    }

    /// Takes over the bytes that were read and written, and the calls for each that are under way.
    pub fn start_from(&mut self, bytes: [u64; 2], calls: [u32; 2]) {
        [self.tcp.read, self.tcp_sent] = bytes;
        [self.raw_readers, self.raw_writers] = calls;
    }

    /// The descriptor has come to name another TCP connection, whose counts are still to be taken.
    pub fn start_over(&mut self, role: Role) {
        (self.role, self.tcp, self.tcp_sent) = (Some(role), TcpView::default(), 0);
        self.identity = Identity::default();
    }

    /// Whether it is open both ways, with no lane, and no thread is inside a real receive or send.
    pub fn is_idle(&self) -> bool {
        self.is_open_for_sending() && self.raw_readers == 0 && !self.read_shut && !self.has_lane()
    }

    #[inline]
    pub fn tcp(&self) -> TcpView {
        self.tcp
    }

    #[inline]
    pub fn tcp_sent(&self) -> u64 {
        self.tcp_sent
    }

    #[inline]
    pub fn identity(&mut self) -> &mut Identity {
        &mut self.identity
    }

    /// Whether the lane's peer is known to hold the other end of the connection.
    #[inline]
    pub fn is_proven(&self) -> bool {
        self.challenge.as_ref().is_none_or(Challenge::may_receive)
    }

    /// Whether the challenge lets the lane carry our bytes.
    #[inline]
    pub(crate) fn may_use_lane(&self) -> bool {
        self.challenge.as_ref().is_none_or(|challenge| challenge.may_send)
    }

    /// Whether the peer has yet to read as far as our nonce, and the lane cannot be used until then.
    #[inline]
    pub fn awaits_echo(&self) -> bool {
        self.challenge.as_ref().is_some_and(|it| it.awaits_echo() && !it.may_send)
    }

    /// How many small records have lately had a wake byte although their reader was behind.
    #[inline(always)]
    pub fn needless_wakes(&self) -> u16 {
        self.ring.needless_wakes
    }

    #[inline]
    pub fn has_lane(&self) -> bool {
        self.has_lane
    }

    /// Changes whenever the lane does.
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation
    }

    pub fn has_had_lane(&self) -> bool {
        self.generation != 0
    }

    /// Asks the service thread to let go of a private lane.
    pub fn ask_for_lane(&mut self) {
        self.is_lane_wanted = true;
    }

    pub fn is_lane_wanted(&self) -> bool {
        self.is_lane_wanted
    }

    /// Why the latest lane is ending, or ended.
    #[inline]
    pub fn retiring(&self) -> Option<Reason> {
        self.retiring
    }

    /// Valid while there is a lane.
    #[inline]
    pub fn blocking(&self) -> Blocking {
        self.blocking
    }

    pub fn options_may_have_changed<O: Os>(&mut self) {
        if self.has_lane() {
            self.read_options::<O>();
        }
    }

    pub(crate) fn read_options<O: Os>(&mut self) {
        self.blocking = Blocking::of::<O>(self.fd);
        let was_timed = self.bounds.is_timed;
        self.bounds = Bounds::of::<O>(self.fd, self.options_seen);
        if self.bounds.is_timed && !was_timed {
            self.heartbeat = Heartbeat::AT_ONCE;
        }
    }

    pub fn options_seen(&mut self) -> &mut OptionsSeen {
        &mut self.options_seen
    }

    pub fn overridden(&mut self) -> Option<&mut Overridden> {
        self.overridden.as_mut()
    }

    pub(crate) fn restore_options<O: Os>(&mut self) {
        if let Some(own) = self.overridden.take() {
            own.end::<O>(self.fd);
        }
    }

    #[inline]
    pub(crate) fn reset_on_close<O: Os>(&mut self, on: bool) {
        match &mut self.overridden {
            Some(own) => own.reset_on_close::<O>(self.fd, on),
            none if on => {
                none.insert(Overridden::begin::<O>(self.fd)).reset_on_close::<O>(self.fd, on)
            }
            None => {}
        }
    }

    pub fn is_read_shut(&self) -> bool {
        self.read_shut
    }

    pub fn is_write_shut(&self) -> bool {
        self.write_shut
    }

    pub fn shut(&mut self, read: bool, write: bool) {
        self.read_shut |= read;
        self.write_shut |= write;
    }

    /// Whether nothing about the connection itself rules a lane out for sending.
    #[inline]
    pub fn is_open_for_sending(&self) -> bool {
        self.raw_writers == 0 && !self.write_shut && self.error.is_none()
    }

    #[inline]
    pub fn has_error(&self) -> bool {
        self.error.is_some()
    }

    /// The error that we owe the program, if any. It replaces the kernel's.
    #[inline]
    pub fn take_error<O: Os>(&mut self) -> Option<Errno> {
        let errno = self.error.take()?;
        let _: c_int = O::int_option(self.fd, libc::SOL_SOCKET, libc::SO_ERROR);
        Some(errno)
    }

    /// Keeps an error that one of our own calls took from the kernel.
    pub fn keep_error(&mut self, errno: Errno) {
        if ![Errno::AGAIN, Errno::PIPE, Errno::INTR, Errno::FAULT].contains(&errno) {
            self.error.get_or_insert(errno);
        }
    }

    /// As [`Self::keep_error`], for whatever a receive failed with.
    pub fn keep_receive_error(&mut self, errno: Errno) {
        self.error.get_or_insert(errno);
    }

    /// The kernel has said that this many bytes wait.
    pub fn learn_waiting(&mut self, bytes: usize) {
        self.tcp.known = self.tcp.known.max(self.tcp.read + bytes as u64);
    }

    pub fn has_raw_readers(&self) -> bool {
        self.raw_readers > 0
    }

    pub fn begin_raw_read(&mut self) {
        self.raw_readers += 1;
    }

    pub fn end_raw_read(&mut self, bytes: usize) {
        self.raw_readers = self.raw_readers.saturating_sub(1);
        self.tcp.read += bytes as u64;
    }

    pub fn begin_raw_write(&mut self) {
        self.raw_writers += 1;
    }

    pub fn end_raw_write(&mut self, bytes: usize) {
        self.raw_writers = self.raw_writers.saturating_sub(1);
        self.tcp_sent += bytes as u64;
    }

    /// Whether every byte that was read, and every byte that was written, passed our hooks. `None`
    /// for a direction in which a call is under way.
    pub fn check_counts<O: Os>(&self) -> [Option<bool>; 2] {
        if O::most_moved(self.fd) == Some([self.tcp.read, self.tcp_sent]) {
            return [self.raw_readers, self.raw_writers].map(|calls| (calls == 0).then_some(true));
        }
        let Ok(kernel) = O::counts(self.fd) else { return [Some(false); 2] };
        let read = self.tcp.read as i64;
        let reads_match =
            kernel.read.contains(&read) || kernel.fin_received && kernel.read.contains(&(read + 1));
        let writes_match = kernel.written.contains(&(self.tcp_sent as i64 + self.flags_sent()));
        [
            (self.raw_readers == 0).then_some(reads_match),
            (self.raw_writers == 0).then_some(writes_match),
        ]
    }

    /// Takes the kernel's word for both counts, because a relative may have left ours behind.
    pub fn recount<O: Os>(&mut self) {
        self.recount_where::<O>([true; 2]);
    }

    /// The same for the reads, the writes or both. Returns those that had to be left, as when a call
    /// is under way.
    pub fn recount_where<O: Os>(&mut self, mut stale: [bool; 2]) -> [bool; 2] {
        let Some(kernel) = O::exact_counts(self.fd) else { return stale };
        if self.raw_readers == 0 && std::mem::take(&mut stale[0]) {
            self.tcp.read = self.tcp.read.max(bytes_read(&kernel));
        }
        if self.raw_writers == 0 && std::mem::take(&mut stale[1]) {
            let sent = (kernel.written.start() - self.flags_sent()).max(0);
            self.tcp_sent = self.tcp_sent.max(sent as u64);
        }
        stale
    }

    /// Whether our count of the reads (0) or the writes (1) is certain to be the kernel's.
    pub fn has_exact_count<O: Os>(&self, direction: usize) -> bool {
        let (mut kernels, counts) = (*self, |state: &Self| [state.tcp.read, state.tcp_sent]);
        let is_known = !kernels.recount_where::<O>([true; 2])[direction];
        is_known && counts(&kernels)[direction] == counts(self)[direction]
    }

    /// How many of TCP's bytes all holders together have taken.
    pub fn read_by_kernel<O: Os>(&self) -> Option<u64> {
        O::exact_counts(self.fd).as_ref().map(bytes_read)
    }

    /// The SYN and FIN that the kernel counts among what was written.
    fn flags_sent(&self) -> i64 {
        i64::from(self.role == Some(Role::Client)) + i64::from(self.write_shut)
    }
}

/// The kernel counts a FIN among what was received.
fn bytes_read(counts: &Counts) -> u64 {
    (counts.read.start() - i64::from(counts.fin_received)).max(0) as u64
}
