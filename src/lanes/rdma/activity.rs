//! What the service thread needs to know of the program's calls on one lane.

use std::sync::Arc;

use rsrust_os::Os;
use rsrust_os::time::{MILLISECOND, Nanos};

use crate::service::{Command, Mailbox, SocketId};

/// Small sends are joined only in a run this long, so that a header and its body never wait.
const BURST: u32 = 8;
const BURST_GAP: Nanos = 2 * MILLISECOND;
/// Visits for which the service thread hurries after it was last needed for bytes that wait.
const HURRY: u32 = 20;

pub struct Activity<O: Os> {
    mailbox: Arc<Mailbox<O>>,
    socket: SocketId,
    /// The service thread looks at the lane regularly, and need not be woken.
    attended: bool,
    hurried: u32,
    moved: bool,
    sent: bool,
    last_moved: Nanos,
    /// Sends since the last receive or pause.
    burst: u32,
    last_send: Nanos,
}

/// What happened since the service thread's last visit.
#[derive(Clone, Copy)]
pub struct Summary {
    pub moved: bool,
    pub sent: bool,
    pub hurried: bool,
    pub last_moved: Nanos,
}

impl<O: Os> Activity<O> {
    pub fn new(mailbox: Arc<Mailbox<O>>, socket: SocketId) -> Self {
        Self {
            mailbox,
            socket,
            attended: true,
            hurried: 0,
            moved: true,
            sent: false,
            last_moved: 0,
            burst: 0,
            last_send: 0,
        }
    }

    pub fn post(&self, command: Command<O>) {
        self.mailbox.post(command);
    }

    pub fn call_now(&self) {
        self.post(Command::Service(self.socket));
    }

    /// Has the service thread look at the lane regularly.
    #[inline]
    pub fn note_movement(&mut self) {
        self.moved = true;
        if !std::mem::replace(&mut self.attended, true) {
            self.call_now();
        }
    }

    /// Returns whether the send may be joined to the next.
    #[inline]
    pub fn note_send(&mut self, now: Nanos) -> bool {
        self.note_movement();
        let in_run = now.saturating_sub(self.last_send) < BURST_GAP;
        self.burst = if in_run { self.burst.saturating_add(1) } else { 0 };
        (self.sent, self.last_send) = (true, now);
        self.burst >= BURST
    }

    #[inline]
    pub fn note_receive(&mut self) {
        self.burst = 0;
    }

    /// Bytes wait that only the next call or visit will send.
    #[inline]
    pub fn hurry(&mut self) {
        if std::mem::replace(&mut self.hurried, HURRY) == 0 {
            self.call_now();
        }
    }

    pub fn visit(&mut self, now: Nanos) -> Summary {
        let (moved, sent) = (std::mem::take(&mut self.moved), std::mem::take(&mut self.sent));
        let hurried = self.hurried > 0;
        (self.hurried, self.attended) = (self.hurried.saturating_sub(1), true);
        if moved {
            self.last_moved = now;
        }
        Summary { moved, sent, hurried, last_moved: self.last_moved }
    }

    /// The service thread will come only when called. Returns false if it is needed already.
    pub fn leave_unattended(&mut self) -> bool {
        self.attended = self.moved;
        !self.moved
    }
}
