//! A long run of a ring beside TCP, against a counter as the reference stream.

use std::collections::VecDeque;

use fastrand::Rng;
use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Commit, Memory, Receiver, Sender, Word};
use rsrust_lane::{Next, TcpView};

use crate::memory::Ring;

/// Payload is modelled by the word: each word of a record holds the stream offset of its first byte.
struct Run {
    rng: Rng,
    ring: Ring,
    sender: Sender,
    receiver: Receiver,
    /// The stream offset of each run of bytes that waits on TCP, and its length.
    tcp: VecDeque<(u64, u64)>,
    tcp_sent: u64,
    view: TcpView,
    sent: u64,
    received: u64,
}

impl Run {
    fn size(&mut self) -> usize {
        let bits = self.rng.u32(0..14);
        self.rng.usize(1..=1 << bits)
    }

    fn send_on_tcp(&mut self, len: u64) {
        self.tcp.push_back((self.sent, len));
        self.sent += len;
        self.tcp_sent += len;
    }

    fn send(&mut self) {
        let (wanted, ring) = (self.size(), &self.ring);
        let on_lane = self.rng.u8(..10) > 0 && self.sender.admitted(ring);
        let Some(span) = on_lane.then(|| self.sender.reserve(ring, wanted).unwrap()).flatten()
        else {
            return self.send_on_tcp(wanted as u64);
        };
        let len = span.len as u64;
        for at in (0..len).step_by(8) {
            ring.store(Word::Record(span.position + at), self.sent + at);
        }
        match self.sender.commit(ring, span, self.tcp_sent, self.rng.u8(..20) == 0) {
            Commit::Done => self.sent += len,
            Commit::RingBell if self.rng.u8(..5) == 0 => self.sender.revoke(ring, span),
            Commit::RingBell => {
                self.sent += len - 1;
                self.send_on_tcp(1);
            }
            Commit::Refused => panic!("refused by an open gate"),
        }
    }

    /// Returns whether anything was there.
    fn receive(&mut self) -> bool {
        let limit = self.size() as u64;
        match self.receiver.next(&self.ring, self.view).unwrap() {
            Next::Lane(waiting) => {
                let (position, len) = (self.receiver.position(), limit.min(waiting as u64));
                for at in (0..len).step_by(8).chain([len - 1]) {
                    let word = self.ring.load(Word::Record((position + at) & !7));
                    assert_eq!(word + (position + at) % 8, self.received + at);
                }
                self.receiver.advance(len as usize);
                self.received += len;
            }
            Next::Tcp(waiting) => {
                let (offset, len) = self.tcp.pop_front().expect("announced TCP bytes");
                assert_eq!(offset, self.received);
                let taken = limit.min(waiting).min(len);
                if taken < len {
                    self.tcp.push_front((offset + taken, len - taken));
                }
                self.view.read += taken;
                self.received += taken;
            }
            Next::Nothing => return false,
        }
        self.receiver.publish(&self.ring, self.view);
        true
    }

    fn drain(&mut self) {
        self.view.known = self.tcp_sent;
        while self.receive() {}
        assert_eq!(self.received, self.sent);
        assert!(!self.receiver.has_backlog(&self.ring));
    }
}

#[test]
fn a_long_run_delivers_every_byte_in_order() {
    for capacity in [64, 4 << 10, 16 << 10, 64 << 10] {
        let mut run = Run {
            rng: Rng::with_seed(capacity as u64),
            ring: Ring::new(capacity),
            sender: Sender::default(),
            receiver: Receiver::default(),
            tcp: VecDeque::new(),
            tcp_sent: 0,
            view: TcpView::default(),
            sent: 0,
            received: 0,
        };
        for _ in 0..100_000 {
            match run.rng.u8(..100) {
                0..35 => run.send(),
                35..80 => drop(run.receive()),
                80..90 => run.view.known = run.rng.u64(run.view.known..=run.tcp_sent),
                90..93 => run.ring.set_terms(Gate::ADMIT | Gate::BELL),
                93..99 => run.ring.clear_terms(Gate::BELL),
                _ => run.drain(),
            }
        }
        run.drain();
        assert!(
            run.sent - run.tcp_sent > 100 * capacity as u64,
            "the ring of {capacity} seldom wrapped"
        );
        assert_eq!(run.ring.load(Word::Start) > 0, capacity > 8 << 10, "only large rings restart");
    }
}
