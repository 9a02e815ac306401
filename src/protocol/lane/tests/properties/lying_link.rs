//! A link's table, fed frames of any kind.

use std::collections::VecDeque;

use rsrust_lane::link::frame::{Control, Header};
use rsrust_lane::link::{Table, Windows, Wire};
use rsrust_lane::switch::Mark;

use crate::input::Input;
use crate::wire::Double;

const RING: usize = 1024;
const WINDOW: usize = 600;
const LANES: u32 = 3;

/// Returns whether any payload was read.
pub fn frames(bytes: &[u8]) -> bool {
    let input = &mut Input(bytes);
    let (is_server, wire) = (input.byte() % 2 == 0, &mut Double::new(RING));
    let (mut table, mut has_read) = (Table::new(is_server, RING), false);
    for id in 1..=LANES {
        let ports = [id as u16, 80];
        if is_server {
            wire.incoming.extend(Control::Offer(ports).encode(id));
            table.receive(wire).expect("an honest offer");
        }
        let added = if is_server { table.accept(ports, ()) } else { table.offer(ports, ()) };
        assert_eq!(added, Some(id));
        table.open(id, Windows { outgoing: WINDOW, incoming: WINDOW });
    }
    while let Some(choice) = input.choice(10) {
        let id = u32::from(input.byte()) % (LANES + 2);
        let progress = table.progress(id);
        let unread = (progress.received - progress.consumed) as usize;
        match choice {
            0..5 => {
                wire.incoming.extend(frame(input, id, progress.sent));
                if table.receive(wire).is_err() {
                    break;
                }
            }
            5 | 6 => {
                let (len, mut shown) = (unread.min(input.byte().into()), 0);
                table.read(wire, id, (0, len), |piece| (shown += piece.size(), true).1);
                assert_eq!(shown, len, "it has lost bytes that it had counted");
                table.consume(wire, id, len);
                has_read |= len > 0;
            }
            7 => _ = table.send(wire, (id, input.byte().into()), |vacancy| vacancy.len()),
            8 if input.byte() % 8 == 0 => _ = table.remove(wire, id),
            _ => (wire.confirmed, wire.released) = (wire.sent, wire.sent),
        }
        table.confirm(wire);
        table.make_room(wire, None, usize::MAX);
        table.transmit(wire);
        table.take_marks(id, &mut VecDeque::new());
        while table.next_news().is_some() {}
        assert!(unread <= WINDOW, "a lane holds more than its window");
        assert!((wire.received() - wire.consumed()) as usize <= RING / 2, "the ring is held up");
    }
    let _ = table.receive_last(wire);
    (1..=LANES).for_each(|id| _ = table.remove(wire, id));
    table.transmit(wire);
    assert!(table.has_queue() || table.pooled() == 0, "the pool has not got its memory back");
    has_read
}

fn frame(input: &mut Input<'_>, lane: u32, sent: u64) -> Vec<u8> {
    let payload = |len| [&Header { kind: 0, len, lane }.encode()[..], &vec![7; len]].concat();
    let mut bytes = match input.byte() % 16 {
        0 => Control::Credit(input.near(sent)).encode(lane),
        1 => Control::Mark(Mark::Start(input.near(0))).encode(lane),
        2 => Control::Close.encode(lane),
        3 => Control::Offer([input.short(), 80]).encode(lane + 2),
        4 => Control::Handshake(&input.array::<40>()).encode(lane),
        _ => payload(input.byte().into()),
    };
    if input.byte().is_multiple_of(32) {
        let at = usize::from(input.byte()) % bytes.len();
        bytes[at] = input.byte();
        bytes.truncate(bytes.len() - usize::from(input.byte() % 2));
    }
    bytes
}
