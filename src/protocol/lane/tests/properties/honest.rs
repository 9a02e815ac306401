//! A long run of a ring beside TCP, against a counter as the reference stream.

use std::collections::VecDeque;

use fastrand::Rng;
use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Commit, Memory, Receiver, Sender, Stamp, Waking, Word};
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
    /// How far the ring may grow.
    reach: usize,
    /// How often the unread records lay in more than a ring's length of positions.
    overtakings: u32,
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
        let room = if on_lane { self.sender.room(ring, wanted, self.reach).unwrap() } else { 0 };
        if room == 0 {
            return self.send_on_tcp(wanted as u64);
        }
        let span = self.sender.reserve(ring, room, || self.reach).unwrap().unwrap();
        assert_eq!(span.len, room, "promised room is there, in one piece");
        if self.rng.u8(..10) == 0 {
            // The program's buffer was bad.
            return self.sender.cancel(ring);
        }
        let (end, extent) = (span.position % ring.capacity() + room as u64, self.sender.extent());
        assert!(end <= extent as u64 || extent as u64 == ring.capacity());
        let oldest = ring.load(Word::Head).max(ring.load(Word::Start));
        self.overtakings += u32::from(span.position > oldest + ring.capacity());
        let len = span.len as u64;
        for at in (0..len).step_by(8) {
            ring.store(Word::Record(span.position + at), self.sent + at);
        }
        let waking =
            [Waking::Always, Waking::ByByte, Waking::ByDoorbell][self.rng.usize(..20).min(2)];
        match self.sender.commit(ring, span, (self.tcp_sent, Stamp::at(self.sent)), waking) {
            Commit::Done | Commit::RingDoorbell => self.sent += len,
            Commit::SendWakeByte if self.rng.u8(..5) == 0 => Sender::revoke(ring, span),
            Commit::SendWakeByte if len > 1 && self.rng.u8(..5) == 0 => {
                Sender::cut_short(ring, span);
                self.sent += len - 1;
            }
            Commit::SendWakeByte => {
                self.sent += len - 1;
                self.send_on_tcp(1);
            }
            Commit::Refused => panic!("refused by an open gate"),
        }
    }

    /// Returns whether anything was there.
    fn receive(&mut self) -> bool {
        let limit = self.size() as u64;
        if self.rng.u8(..10) == 0 {
            // A relative goes on.
            self.receiver = Receiver::from_word(self.receiver.to_word(), &self.ring).unwrap();
        }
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
        self.receiver.publish(&self.ring, self.view);
        assert_eq!({ self.sender }.is_drained(&self.ring), Ok(true));
    }

    fn new(capacity: usize, seed: u64) -> Self {
        let ring = Ring::new(capacity);
        let (sender, receiver, tcp, view) = Default::default();
        let (rng, tcp_sent, sent, received) = (Rng::with_seed(seed), 0, 0, 0);
        let (reach, overtakings) = (0, 0);
        Self {
            rng,
            ring,
            sender,
            receiver,
            tcp,
            tcp_sent,
            view,
            sent,
            received,
            reach,
            overtakings,
        }
    }

    fn steps(&mut self, count: u32) {
        for _ in 0..count {
            match self.rng.u8(..100) {
                0..35 => self.send(),
                35..80 => drop(self.receive()),
                80..90 => self.view.known = self.rng.u64(self.view.known..=self.tcp_sent),
                90..92 => self.ring.set_terms(Gate::ADMIT | Gate::WAKE_BYTE),
                92..93 => self.ring.set_terms(Gate::ADMIT | Gate::WAKE_BYTE | Gate::DOORBELL),
                93..99 => self.ring.clear_terms(Gate::WAKE_BYTE | Gate::DOORBELL),
                _ => self.drain(),
            }
        }
    }
}

#[test]
fn a_long_run_delivers_every_byte_in_order() {
    for capacity in [64, 4 << 10, 16 << 10, 64 << 10] {
        let mut run = Run::new(capacity, capacity as u64);
        run.ring.set_terms(Gate::ADMIT);
        assert!(run.sender.admitted(&run.ring));
        while run.sender.grow(&run.ring, capacity) {}
        run.steps(100_000);
        run.drain();
        assert!(
            run.sent - run.tcp_sent > 100 * capacity as u64,
            "the ring of {capacity} seldom wrapped"
        );
        assert_eq!(run.ring.load(Word::Start) > 0, capacity > 8 << 10, "only large rings restart");
        assert_eq!(run.overtakings, 0, "a whole ring has nothing to skip");
    }
}

#[test]
fn a_ring_grows_around_its_unread_records() {
    let mut overtakings = 0;
    for seed in 0..300 {
        let mut run = Run::new(32 << 10, seed);
        for reach in [8 << 10, 16 << 10, 32 << 10] {
            run.reach = reach;
            let count = run.rng.u32(..600);
            run.steps(count);
            assert!(run.sender.extent() <= reach);
        }
        run.drain();
        overtakings += run.overtakings;
    }
    assert!(overtakings > 100, "only {overtakings} records went beyond an unread lap");
}

#[test]
fn light_traffic_does_not_grow_a_ring() {
    let (mut run, reach) = (Run::new(1 << 20, 0), 1 << 20);
    run.ring.set_terms(Gate::ADMIT);
    assert!(run.sender.admitted(&run.ring));
    for sent in 1..10_000 {
        let span = run.sender.reserve(&run.ring, 100, || reach).unwrap().unwrap();
        run.sender.commit(&run.ring, span, (0, Stamp::at(sent << 10)), Waking::ByByte);
        // The reader is always ten records behind.
        if sent > 10 {
            assert_eq!(run.receiver.stamp(&run.ring), Some(Stamp::at((sent - 10) << 10)));
            assert_eq!(run.receiver.next(&run.ring, run.view), Ok(Next::Lane(100)));
            run.receiver.advance(100);
            run.receiver.publish(&run.ring, run.view);
        }
    }
    assert_eq!(run.sender.extent(), rsrust_lane::ring::FIRST_EXTENT);
}
