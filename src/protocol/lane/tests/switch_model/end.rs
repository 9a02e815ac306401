//! One end of a connection: the real switch, driven as an RDMA lane drives it.

use std::collections::VecDeque;

use rsrust_lane::resume::{self, Found, Token};
use rsrust_lane::switch::{Inbound, Mark, Outbound, Route};
use rsrust_lane::{Corrupt, Next, TcpView};

const TOKEN: Token = [0xee; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Item {
    Byte(u8),
    Mark(Mark),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    Fin,
    Reset,
}

/// One direction of the TCP connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pipe {
    pub bytes: VecDeque<u8>,
    pub read: u64,
    pub ending: Option<Ending>,
}

impl Pipe {
    pub fn written(&self) -> u64 {
        self.read + self.bytes.len() as u64
    }

    /// Whether it ends in the middle of a resume header, because its writer died.
    fn is_torn(&self) -> bool {
        self.ending.is_some() && self.bytes[0] == TOKEN[0] && self.bytes.len() < resume::HEADER
    }

    fn take(&mut self) -> Option<u8> {
        self.bytes.pop_front().inspect(|_| self.read += 1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Life {
    #[default]
    Open,
    Closing,
    Closed,
    Crashed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct End {
    pub life: Life,
    /// The stream has stopped: the adapter takes nothing more.
    pub stopped: bool,
    pub guarded: bool,
    pub has_admitted: bool,
    pub segments: u8,

    pub outbound: Outbound,
    /// The program's stream is 0, 1, 2 and so on. This much of it has been accepted.
    pub accepted: u8,
    /// Posted and not yet acknowledged. The first `delivered` are with the peer.
    pub posted: VecDeque<Item>,
    pub delivered: usize,
    confirmed: u64,
    pub outbox: Vec<u8>,
    /// The last of the accepted bytes is a heartbeat's, and waits for TCP.
    pub owes_beat: bool,
    pub beats: u8,
    /// An empty resume record may be sent.
    pub owes_notice: bool,

    inbound: Inbound,
    farewell: Option<Mark>,
    pub backlog: VecDeque<u8>,
    discard: u64,
    pub dropped_repeats: bool,
    pub stream: Vec<u8>,
    pub saw: Option<Ending>,
}

impl End {
    pub fn post(&mut self, mark: Mark) {
        self.posted.push_back(Item::Mark(mark));
    }

    pub fn handle_item(&mut self, item: Item) -> Result<(), Corrupt> {
        let position = self.inbound.received();
        let mark = match item {
            Item::Mark(mark) => mark,
            Item::Byte(byte) => {
                self.backlog.push_back(byte);
                return self.inbound.handle_payload(position + 1);
            }
        };
        match mark {
            Mark::Admit => self.outbound.handle_admit(),
            Mark::Leave(_) => self.farewell = Some(mark),
            _ => {}
        }
        self.inbound.handle_mark(position, Mark::decode(mark.encode())?)
    }

    pub fn handle_acknowledgement(&mut self) {
        self.confirmed += u64::from(matches!(self.posted.pop_front(), Some(Item::Byte(_))));
        self.delivered -= 1;
    }

    /// Whether a call of the program would block on the library.
    pub fn is_waiting(&self) -> bool {
        self.life == Life::Closing || self.outbound.route() == Route::Wait
    }

    pub fn leave(&mut self) {
        self.life = Life::Closing;
        if !self.stopped {
            self.post(Mark::Leave(self.inbound.received()));
        }
    }

    /// Acts on whatever has arrived by either path.
    pub fn pump(&mut self, incoming: &mut Pipe) -> Result<(), Corrupt> {
        if self.stopped {
            return self.find_resume(incoming);
        }
        if self.posted.is_empty() && self.outbound.awaits_settling() {
            self.outbound.handle_settled().into_iter().for_each(|mark| self.post(mark));
        }
        let finished = self.inbound.is_retired() && self.outbound.is_retired();
        if self.farewell.is_some() {
            self.stop(false);
        } else if self.inbound.open_at().is_some_and(|offset| incoming.written() > offset) {
            self.stop(true);
        } else if self.posted.is_empty() && (finished || self.life == Life::Closing) {
            self.stop(false);
        } else if self.inbound.is_retired() {
            self.outbound.retire();
        }
        Ok(())
    }

    /// Posted items stay, because packets may still be on their way.
    pub fn stop(&mut self, failed: bool) {
        let mut payload: Vec<u8> = (self.posted.iter())
            .filter_map(|item| if let Item::Byte(byte) = item { Some(*byte) } else { None })
            .collect();
        let sent = self.confirmed + payload.len() as u64;
        if self.farewell == Some(Mark::Leave(sent)) {
            payload.clear();
        }
        let expected = self.outbound.handle_break(!payload.is_empty());
        let came_too_late =
            expected && matches!(self.farewell, Some(Mark::Leave(got)) if got < sent);
        if payload.is_empty() && !came_too_late {
            self.owes_notice = expected && failed && self.farewell.is_none();
        } else {
            self.resend(&payload);
            self.guarded = true;
        }
        self.inbound.forget_beats();
        self.stopped = true;
    }

    pub fn resend(&mut self, payload: &[u8]) {
        let header = resume::header(&TOKEN, self.confirmed, payload.len() as u32);
        self.outbox = [&header, payload].concat();
    }

    fn find_resume(&mut self, incoming: &mut Pipe) -> Result<(), Corrupt> {
        if self.inbound.open_at().is_some_and(|offset| offset <= incoming.read) {
            let front: Vec<u8> = incoming.bytes.iter().copied().take(resume::HEADER).collect();
            match resume::examine(
                &front,
                &TOKEN,
                resume::Expected::Resume { received: self.inbound.received() },
            )? {
                Found::Partial if !front.is_empty() || incoming.ending.is_none() => return Ok(()),
                Found::Partial | Found::Plain => {}
                Found::Nonce(_) => unreachable!("none is expected"),
                Found::Record { discard } => {
                    self.discard = discard;
                    self.dropped_repeats = discard > resume::HEADER as u64;
                }
            }
            self.inbound.end_segment();
        }
        while self.discard > 0 && incoming.take().is_some() {
            self.discard -= 1;
        }
        Ok(())
    }

    /// Takes one byte, or the end of the stream, if either is there.
    pub fn read(&mut self, incoming: &mut Pipe) {
        let position = self.inbound.received() - self.backlog.len() as u64;
        let tcp = TcpView { read: incoming.read, known: incoming.written() };
        match self.inbound.next(position, tcp) {
            Next::Lane(_) => {
                self.stream.extend(self.backlog.pop_front());
                self.inbound.release(position + 1);
            }
            Next::Tcp(_) if self.discard == 0 => self.stream.extend(incoming.take()),
            _ if incoming.bytes.is_empty() => self.saw = incoming.ending,
            _ if incoming.is_torn() => self.saw = Some(Ending::Reset),
            _ => {}
        }
    }
}
