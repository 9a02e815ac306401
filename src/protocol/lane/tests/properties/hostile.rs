//! What must hold whatever a peer says. The seeded tests and the fuzzer both run these checks.
//!
//! Each returns whether its input got as far as being accepted.

use rsrust_lane::gate::Gate;
use rsrust_lane::greeting::{self, Greeting};
use rsrust_lane::resume::{self, Found};
use rsrust_lane::ring::{Commit, HEADER, Memory, Receiver, Sender, Stamp, Waking, Word};
use rsrust_lane::switch::{Inbound, Mark};
use rsrust_lane::{Next, TcpView};

use crate::input::Input;
use crate::memory::Ring;

/// Large enough for an empty ring to restart.
const CAPACITY: u64 = 16 << 10;

/// Both ends work honestly on a ring in which any word may change between their calls.
pub fn ring(bytes: &[u8]) -> bool {
    let (input, ring) = (&mut Input(bytes), &Ring::new(CAPACITY as usize));
    let (mut sender, mut receiver, mut tcp) =
        (Sender::default(), Receiver::default(), TcpView::default());
    let mut accepted = false;
    ring.set_terms(Gate::ADMIT);
    while let Some(choice) = input.choice(8) {
        match choice {
            0 => {
                let record =
                    Word::Record((receiver.position() & !7) + u64::from(input.byte() % 8) * 8);
                let word =
                    [Word::Gate, Word::Start, Word::Head, record][usize::from(input.byte() % 4)];
                ring.store(word, input.near(ring.load(word)));
            }
            1 => {
                tcp.known = input.near(tcp.read);
                receiver.stamp(ring);
            }
            2..5 => send(&mut sender, ring, input, tcp.read),
            _ => match receiver.next(ring, tcp) {
                Ok(Next::Lane(len)) => {
                    assert!((1..=CAPACITY - HEADER).contains(&(len as u64)), "a span of {len}");
                    receiver.advance(len.min(input.short().into()));
                    receiver.publish(ring, tcp);
                    accepted = true;
                }
                Ok(Next::Tcp(len)) => tcp.read += len.min(input.byte().into()),
                Ok(Next::Nothing) | Err(_) => {}
            },
        }
    }
    accepted
}

fn send(sender: &mut Sender, ring: &Ring, input: &mut Input<'_>, tcp_offset: u64) {
    let wanted = usize::from(input.short() >> (input.byte() % 16));
    let reach = || CAPACITY as usize >> (wanted % 2);
    let reserved = sender.admitted(ring).then(|| sender.reserve(ring, wanted, reach));
    let Some(Ok(Some(span))) = reserved else { return };
    assert!((1..=wanted).contains(&span.len), "{span:?} for {wanted} bytes");
    assert!(
        span.len as u64 <= CAPACITY - HEADER && span.position.is_multiple_of(HEADER),
        "{span:?}"
    );
    let waking = if input.byte() < 32 { Waking::Always } else { Waking::ByDoorbell };
    if sender.commit(ring, span, (tcp_offset, Stamp::at(1 << 20)), waking) == Commit::SendWakeByte
        && input.byte() < 128
    {
        Sender::revoke(ring, span);
    }
}

/// Marks and payload in any order. The link sees to it that positions only grow.
pub fn marks(bytes: &[u8]) -> bool {
    let (input, mut inbound, mut tcp) = (&mut Input(bytes), Inbound::default(), TcpView::default());
    let mut position = 0;
    while let Some(choice) = input.choice(4) {
        match choice {
            0 => {
                let mut bytes = [input.byte() % 9; Mark::SIZE];
                bytes[1..].copy_from_slice(&input.near(0).to_be_bytes());
                let Ok(mark) = Mark::decode(bytes) else { continue };
                assert_eq!(mark.encode(), bytes);
                // A driver stops at the first error. Going on reaches more states.
                let _ = inbound.handle_mark(inbound.received(), mark);
            }
            1 => {
                let (open, more) = (inbound.open_at().is_some(), u64::from(input.byte()));
                let taken = inbound.handle_payload(inbound.received() + more).is_ok();
                assert_eq!(taken, open || more == 0, "payload belongs in an open segment");
            }
            _ => match inbound.next(position, tcp) {
                Next::Lane(len) => {
                    assert!(len > 0 && position + len as u64 <= inbound.received());
                    position += len.min(input.byte().into()) as u64;
                    inbound.release(position);
                }
                Next::Tcp(len) => tcp.read += len,
                Next::Nothing if position == inbound.received() => {}
                Next::Nothing => {
                    inbound.forget_beats();
                    assert_ne!(inbound.next(position, tcp), Next::Nothing, "payload is stranded");
                }
            },
        }
    }
    position > 0
}

/// A header, or the front of one, whose token is right in all but perhaps one byte.
pub fn resume(bytes: &[u8]) -> bool {
    let input = &mut Input(bytes);
    let (token, received) = (input.array(), input.near(1 << 20));
    let (position, length) = (input.near(received), input.near(200) as u32);
    let mut header = resume::header(&token, position, length);
    let (len, spoilt) =
        (resume::HEADER.min(usize::from(input.byte() % 64)), usize::from(input.byte()));
    if spoilt < token.len() {
        header[spoilt] ^= 1;
    }
    let found = resume::examine(&header[..len], &token, resume::Expected::Resume { received });
    let repeated = i128::from(received) - i128::from(position);
    let expected = match () {
        () if spoilt < token.len().min(len) => Some(Found::Plain),
        () if len < resume::HEADER => Some(Found::Partial),
        () => (0..=length.into())
            .contains(&repeated)
            .then(|| Found::Record { discard: resume::HEADER as u64 + repeated as u64 }),
    };
    assert_eq!(found.ok(), expected);
    matches!(found, Ok(Found::Record { .. }))
}

pub fn greeting(bytes: &[u8]) -> bool {
    let decoded = Greeting::decode(bytes);
    assert_eq!(
        decoded.is_some(),
        bytes.len() >= greeting::SIZE && bytes[0] == rsrust_lane::VERSION
    );
    let Some(greeting) = decoded else { return false };
    assert_eq!(greeting.encode()[2..], bytes[2..greeting::SIZE]);
    assert_eq!(Greeting::decode(&greeting.encode()), decoded);
    true
}
