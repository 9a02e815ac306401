//! The real sender and receiver, driven as `lanes::shm` drives them.

use std::rc::Rc;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Commit, Memory, Receiver, Sender, Stamp, Waking, Word};
use rsrust_lane::{Next, TcpView};

use crate::world::{Ring, Tcp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    IfAsked,
    Always,
    /// The writer has the doorbell.
    ByDoorbell,
    /// The socket refuses the byte, and later takes the whole message.
    Fails,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Went {
    Quietly,
    WithBell,
    WithDoorbell,
    AfterRestart,
    Revoked,
    Refused,
    RingFull,
}

pub struct Writer {
    pub ring: Rc<Ring>,
    tcp: Rc<Tcp>,
    sender: Sender,
    tcp_sent: u64,
}

pub struct Reader {
    pub ring: Rc<Ring>,
    tcp: Rc<Tcp>,
    receiver: Receiver,
    view: TcpView,
    /// The terms on which it sleeps.
    pub wakes: u64,
    /// The tail when the lane was dropped. From then on the reader knows only TCP.
    pub dropped_at: Option<u64>,
    pub stream: Vec<u8>,
}

/// Two ends whose empty ring stands at `offset`, which is zero or behind one long record.
pub fn connect(ring: Ring, offset: u64) -> (Writer, Reader) {
    let (mut sender, mut receiver, view) =
        (Sender::default(), Receiver::default(), TcpView::default());
    if let Some(len) = offset.checked_sub(rsrust_lane::ring::HEADER).map(|len| len as usize) {
        ring.set_terms(Gate::ADMIT);
        assert!(is_admitted(&mut sender, &ring));
        let span = sender.reserve(&ring, len, || 0).unwrap().unwrap();
        assert_eq!(sender.commit(&ring, span, (0, Stamp::at(0)), Waking::ByByte), Commit::Done);
        assert_eq!(receiver.next(&ring, view), Ok(Next::Lane(len)));
        receiver.advance(len);
        receiver.publish(&ring, view);
    }
    let (ring, tcp) = (Rc::new(ring), Rc::<Tcp>::default());
    let writer = Writer { ring: ring.clone(), tcp: tcp.clone(), sender, tcp_sent: 0 };
    (
        writer,
        Reader {
            ring,
            tcp,
            receiver,
            view,
            wakes: Gate::WAKE_BYTE,
            dropped_at: None,
            stream: Vec::new(),
        },
    )
}

/// The model's rings are too small to start with a part of them.
fn is_admitted(sender: &mut Sender, ring: &Ring) -> bool {
    let is_admitted = sender.admitted(ring);
    while sender.grow(ring, usize::MAX) {}
    is_admitted
}

impl Writer {
    pub fn send(&mut self, bytes: &[u8], wake: Wake) -> Went {
        self.send_record(bytes, wake).unwrap_or_else(|went| {
            self.send_on_tcp(bytes);
            went
        })
    }

    fn send_record(&mut self, bytes: &[u8], wake: Wake) -> Result<Went, Went> {
        let ring = &*self.ring;
        if !is_admitted(&mut self.sender, ring) {
            return Err(Went::Refused);
        }
        let span = self.sender.reserve(ring, bytes.len(), || 0).unwrap().ok_or(Went::RingFull)?;
        ring.write(span.position, bytes);
        let waking = match wake {
            Wake::Always => Waking::Always,
            Wake::ByDoorbell => Waking::ByDoorbell,
            Wake::IfAsked | Wake::Fails => Waking::ByByte,
        };
        match self.sender.commit(ring, span, (self.tcp_sent, Stamp::at(0)), waking) {
            Commit::RingDoorbell => {
                self.tcp.ring_doorbell();
                Ok(Went::WithDoorbell)
            }
            Commit::Refused => Err(Went::Refused),
            Commit::Done if ring.load(Word::Start) > 0 => Ok(Went::AfterRestart),
            Commit::Done => Ok(Went::Quietly),
            Commit::SendWakeByte if wake == Wake::Fails => {
                Sender::revoke(ring, span);
                Err(Went::Revoked)
            }
            Commit::SendWakeByte => {
                self.send_on_tcp(&bytes[bytes.len() - 1..]);
                Ok(Went::WithBell)
            }
        }
    }

    fn send_on_tcp(&mut self, bytes: &[u8]) {
        self.tcp.put(bytes);
        self.tcp_sent += bytes.len() as u64;
        self.ring.store(Word::TcpSent, self.tcp_sent);
    }
}

impl Reader {
    /// Blocks until the stream is `len` bytes long.
    pub fn read_to(&mut self, len: usize) {
        while self.stream.len() < len {
            if self.gather() {
                continue;
            }
            self.ring.set_terms(Gate::ADMIT | self.wakes);
            if !self.gather() {
                let waiting = self.tcp.sleep();
                self.view.known = self.view.read + waiting;
                assert!(
                    self.gather() || waiting == 0,
                    "the socket is readable, but a read would block"
                );
            }
            self.ring.clear_terms(self.wakes);
        }
    }

    /// A read that does not block. Returns whether it got anything.
    fn gather(&mut self) -> bool {
        let (ring, before) = (&*self.ring, self.stream.len());
        self.view.known = self.view.known.max(ring.load(Word::TcpSent));
        let gate = ring.gate();
        if gate.is_closed() && !self.receiver.has_backlog(ring) {
            self.dropped_at.get_or_insert(gate.tail());
        }
        loop {
            let next = match self.dropped_at {
                None => self.receiver.next(ring, self.view).unwrap(),
                Some(_) => self.view.next(),
            };
            match next {
                Next::Lane(len) => {
                    self.stream.extend(ring.read(self.receiver.position(), len));
                    self.receiver.advance(len);
                }
                Next::Tcp(len) => {
                    let bytes = self.tcp.take(len as usize);
                    assert_eq!(bytes.len() as u64, len, "announced TCP bytes are missing");
                    self.view.read += len;
                    self.stream.extend(bytes);
                }
                Next::Nothing => break,
            }
        }
        let moved = self.stream.len() > before;
        if moved {
            self.receiver.publish(ring, self.view);
        }
        moved
    }
}
