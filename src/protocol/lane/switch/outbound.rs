//! Starts and ends segments, and says where the sender may put bytes.

use super::Mark;

/// Where the sender may put bytes now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Lane,
    Tcp,
    /// Neither, until the stream settles.
    Wait,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Phase {
    #[default]
    OnTcp,
    /// The receiver must know of a nonce record before it is sent.
    Announcing,
    Starting,
    Running,
    /// `End` is held back until the payload is confirmed, so it never precedes a resume record.
    Draining,
    Ending,
    Retired,
}

/// The sending side of the switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Outbound {
    phase: Phase,
    admitted: bool,
    retiring: bool,
}

impl Outbound {
    pub fn route(&self) -> Route {
        match self.phase {
            Phase::OnTcp | Phase::Retired => Route::Tcp,
            Phase::Running => Route::Lane,
            Phase::Announcing | Phase::Starting | Phase::Draining | Phase::Ending => Route::Wait,
        }
    }

    pub fn handle_admit(&mut self) {
        self.admitted = true;
    }

    pub fn is_admitted(&self) -> bool {
        self.admitted
    }

    pub fn can_start(&self) -> bool {
        self.phase == Phase::OnTcp && self.admitted && !self.retiring
    }

    /// Begins a segment at `tcp_offset`, if allowed; the mark must be sent.
    pub fn start(&mut self, tcp_offset: u64) -> Option<Mark> {
        self.can_start().then(|| {
            self.phase = Phase::Starting;
            Mark::Start(tcp_offset)
        })
    }

    /// As [`Self::start`], for a nonce record. It may be sent once the route is TCP again.
    pub fn announce_nonce(&mut self, tcp_offset: u64) -> Option<Mark> {
        self.can_start().then(|| {
            self.phase = Phase::Announcing;
            Mark::Nonce(tcp_offset)
        })
    }

    /// Heads back to TCP.
    pub fn stop(&mut self) {
        if matches!(self.phase, Phase::Starting | Phase::Running) {
            self.phase = Phase::Draining;
        }
    }

    /// Heads back to TCP for good.
    pub fn retire(&mut self) {
        self.retiring = true;
        self.stop();
    }

    pub fn is_starting(&self) -> bool {
        self.phase == Phase::Starting
    }

    pub fn is_retiring(&self) -> bool {
        self.retiring
    }

    pub fn is_retired(&self) -> bool {
        self.phase == Phase::Retired
    }

    /// Whether [`Self::handle_settled`] would change anything.
    pub fn awaits_settling(&self) -> bool {
        self.route() == Route::Wait || self.retiring && self.phase == Phase::OnTcp
    }

    /// Everything sent so far is confirmed. Returns a mark that must be sent.
    pub fn handle_settled(&mut self) -> Option<Mark> {
        let (phase, mark) = match self.phase {
            Phase::Starting => (Phase::Running, None),
            Phase::Draining => (Phase::Ending, Some(Mark::End)),
            Phase::Ending | Phase::OnTcp if self.retiring => (Phase::Retired, Some(Mark::Retire)),
            Phase::Announcing | Phase::Ending => (Phase::OnTcp, None),
            phase => (phase, None),
        };
        self.phase = phase;
        mark
    }

    /// The link broke. Returns whether the next TCP bytes must be a resume record.
    pub fn handle_break(&mut self, unconfirmed_payload: bool) -> bool {
        // Draining without payload may have come from Starting, whose mark may be lost.
        let resume = self.phase == Phase::Running || unconfirmed_payload;
        (self.phase, self.retiring) = (Phase::Retired, true);
        resume
    }
}
