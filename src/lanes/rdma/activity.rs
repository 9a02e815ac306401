//! What the service thread needs to know of the program's calls on one lane.

use std::sync::Arc;

use rsrust_os::Os;
use rsrust_os::time::{MILLISECOND, Nanos};

use crate::service::{Command, Mailbox, SocketId};

/// Small sends are joined only in a run this long, so that a header and its body never wait.
const BURST: u32 = 8;
const BURST_GAP: Nanos = 2 * MILLISECOND;

pub struct Activity<O: Os> {
    mailbox: Arc<Mailbox<O>>,
    socket: SocketId,
    /// The service thread looks at the lane regularly, and need not be woken.
    attended: bool,
    moved: bool,
    last_moved: Nanos,
    /// Sends since the last receive or pause.
    burst: u32,
    last_send: Nanos,
}

/// What happened since the service thread's last visit.
#[derive(Clone, Copy)]
pub struct Summary {
    pub moved: bool,
    pub sent_lately: bool,
    pub last_moved: Nanos,
}

impl<O: Os> Activity<O> {
    pub fn new(mailbox: Arc<Mailbox<O>>, socket: SocketId) -> Self {
        Self { mailbox, socket, attended: true, moved: true, last_moved: 0, burst: 0, last_send: 0 }
    }

    pub fn call_now(&self) {
        self.mailbox.post(Command::Service(self.socket));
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
        self.last_send = now;
        self.burst >= BURST
    }

    #[inline]
    pub fn note_receive(&mut self) {
        self.note_movement();
        self.burst = 0;
    }

    /// `lately` is how long a send counts as recent.
    pub fn visit(&mut self, now: Nanos, lately: Nanos) -> Summary {
        let moved = std::mem::take(&mut self.moved);
        self.attended = true;
        if moved {
            self.last_moved = now;
        }
        let sent_lately = self.last_send != 0 && now < self.last_send + lately;
        Summary { moved, sent_lately, last_moved: self.last_moved }
    }

    /// The service thread will come only when called. Returns false if it is needed already.
    pub fn leave_unattended(&mut self) -> bool {
        self.attended = self.moved;
        !self.moved
    }
}
