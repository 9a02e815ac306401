//! One end of an RDMA lane: an rsocket stream, and what is left of it once the stream is gone.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;

use rsrust_lane::resume::Token;
use rsrust_lane::switch::{Inbound, Mark, Outbound};
use rsrust_lane::{Next, TcpView};
use rsrust_rdma::{CmId, Stream};

use super::mailbox::{self, Letter};
use super::recovery::Recovery;
use crate::sockets::lane::budget::Grant;
use crate::sys::clock::Nanos;

pub struct Link {
    pub(super) cm_id: CmId,
    /// Kept after it has stopped for as long as a thread sleeps on its channel.
    pub(super) stream: Option<Box<Stream>>,
    /// Present once the stream has stopped.
    pub(super) recovery: Option<Recovery>,
    /// Stream bytes that came before the payload, in each direction.
    pub(super) preamble: u64,
    pub(super) token: Token,
    pub(super) outbound: Outbound,
    pub(super) inbound: Inbound,
    /// Payload that the program has read.
    pub(super) position: u64,
    /// The peer's last word, if it is closing.
    pub(super) farewell: Option<Mark>,
    /// The errno with which the call ended, or 0. The service thread sets it without our lock,
    /// which a thread that is waiting for the dead peer may hold.
    pub(super) cut: Arc<AtomicI32>,
    pub(super) watchers: u32,
    /// An event waits on the channel.
    pub(super) fired: bool,
    /// The socket is set to reset if this process dies, since bytes may be in flight.
    pub(super) guarded: bool,
    pub(super) activity: Activity,
    ring_size: usize,
    device: String,
    _grant: Grant,
}

/// What the service thread needs to know of the program's calls.
#[derive(Default)]
pub(super) struct Activity {
    /// The service thread looks at the lane regularly, and need not be woken.
    pub attended: bool,
    /// It does so often, for this many more turns, because small sends are being joined.
    pub hurried: u32,
    pub moved: bool,
    pub sent: bool,
    pub last_moved: Nanos,
    /// Sends since the last receive or pause.
    pub burst: u32,
    pub last_send: Nanos,
}

impl Link {
    pub(super) fn new(cm_id: CmId, stream: Box<Stream>, token: Token, grant: Grant) -> Box<Self> {
        Box::new(Self {
            cm_id,
            recovery: None,
            preamble: stream.consumed(),
            token,
            outbound: Outbound::default(),
            inbound: Inbound::default(),
            position: 0,
            farewell: None,
            cut: Arc::default(),
            watchers: 0,
            fired: false,
            guarded: false,
            activity: Activity { attended: true, moved: true, ..Activity::default() },
            ring_size: stream.window(),
            device: stream.device_name().to_owned(),
            stream: Some(stream),
            _grant: grant,
        })
    }

    /// The stream, while it works.
    #[inline]
    pub(super) fn live(&mut self) -> Option<&mut Stream> {
        self.stream.as_deref_mut().filter(|_| self.recovery.is_none())
    }

    pub(super) fn mark(&mut self, mark: Mark) {
        if let Some(stream) = self.live() {
            stream.send_mark(mark.encode());
        }
    }

    pub fn admit(&mut self) {
        self.mark(Mark::Admit);
    }

    pub fn retire(&mut self) {
        self.outbound.retire();
        self.attend();
    }

    /// Has the service thread look at the lane regularly.
    #[inline]
    pub(super) fn attend(&mut self) {
        self.activity.moved = true;
        if !std::mem::replace(&mut self.activity.attended, true) {
            mailbox::post(Letter::Tend(self.cm_id));
        }
    }

    pub fn ring_size(&self) -> usize {
        self.ring_size
    }

    pub fn device(&self) -> &str {
        &self.device
    }

    pub fn is_guarded(&self) -> bool {
        self.guarded
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn received(&self) -> u64 {
        self.inbound.received()
    }

    pub fn has_backlog(&self) -> bool {
        self.position < self.received()
    }

    /// A number that changes when the peer takes bytes.
    pub fn progress(&self) -> u64 {
        self.stream.as_ref().map_or(0, |stream| stream.sent() + stream.send_room() as u64)
    }

    /// Bytes that the peer has not acknowledged.
    pub fn unconfirmed(&mut self) -> usize {
        self.live().map_or(0, |stream| {
            stream.flush();
            (stream.sent() - stream.confirmed()) as usize
        })
    }

    pub fn channel(&self) -> Option<RawFd> {
        self.stream
            .as_ref()
            .filter(|_| self.recovery.is_none())
            .map(|stream| stream.channel_fd().as_raw_fd())
    }

    pub fn add_watcher(&mut self) {
        self.watchers += 1;
    }

    pub fn remove_watcher(&mut self, fired: bool) {
        self.watchers = self.watchers.saturating_sub(1);
        self.fired |= fired;
    }

    #[inline]
    pub fn next(&self, position: u64, tcp: TcpView) -> Next {
        match self.inbound.next(position, tcp) {
            Next::Tcp(_) if self.recovery.as_ref().is_some_and(Recovery::is_discarding) => {
                Next::Nothing
            }
            next => next,
        }
    }

    /// Copies payload that [`Self::next`] has announced.
    #[inline]
    pub fn copy(&self, position: u64, into: &mut [u8]) {
        let skip = (position - self.position) as usize;
        match (&self.recovery, &self.stream) {
            (Some(recovery), _) => {
                into.copy_from_slice(&recovery.rescued(self.received() - position)[..into.len()])
            }
            (None, Some(stream)) => drop(stream.peek(skip, into)),
            (None, None) => {}
        }
    }

    #[inline]
    pub fn consume_to(&mut self, position: u64) {
        let bytes = (position - std::mem::replace(&mut self.position, position)) as usize;
        self.inbound.release(position);
        self.activity.burst = 0;
        if let Some(stream) = self.live() {
            stream.consume(bytes);
        }
    }

    /// Whether a resume record may still come.
    pub fn awaits_resume(&self) -> bool {
        self.recovery
            .as_ref()
            .is_some_and(|recovery| recovery.is_discarding() || self.inbound.open_at().is_some())
    }

    /// Whether bytes from the broken stream must go over TCP before any others.
    pub fn owes_tcp(&self) -> bool {
        self.recovery.as_ref().is_some_and(Recovery::owes_tcp)
    }

    /// Whether the TCP connection is plain again, in both directions.
    pub fn is_resolved(&self) -> bool {
        self.recovery.is_some() && !self.awaits_resume() && !self.owes_tcp()
    }

    /// Whether only a backlog is left.
    pub fn is_over(&self) -> bool {
        self.is_resolved()
            && self.stream.is_none()
            && !self.recovery.as_ref().is_some_and(Recovery::owes_notice)
    }

    /// Hangs up. The service thread frees the stream, so that no call of the program waits for it.
    pub(super) fn release_stream(&mut self) {
        if let Some(stream) = self.stream.take() {
            mailbox::post(Letter::HangUp(self.cm_id, stream));
        }
    }

    /// In a forked child, where touching the stream would break the parent's.
    pub fn disown(&mut self) {
        std::mem::forget(self.stream.take());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.release_stream();
    }
}
