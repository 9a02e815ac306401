//! A forked worker is stopped or killed in the middle of a call, and its parent goes on.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    killed_while_sending,
    stopped_while_sending,
    killed_while_receiving,
    stopped_while_receiving,
    killed_while_polling,
    stopped_while_polling,
    killed_while_asleep,
    stopped_while_asleep,
    stopped_with_news_in_a_shared_set
];

/// Each round catches the worker at another instruction.
const ROUNDS: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Killed,
    /// It goes on when its parent has finished.
    Stopped,
}

/// Runs `parent` while a child that repeats `step` meets its fate. `step` returns whether to go on.
fn beside_a_worker(fate: Fate, round: u64, mut step: impl FnMut() -> bool, parent: impl FnOnce()) {
    let (has_started, is_dismissed) = (shared_counter(), shared_counter());
    let worker = in_child(|| {
        has_started.store(1, SeqCst);
        while is_dismissed.load(SeqCst) == 0 && step() {}
        // The parent's signal must find it.
        wait_until(|| is_dismissed.load(SeqCst) == 1);
    });
    wait_until(|| has_started.load(SeqCst) == 1);
    thread::sleep(Duration::from_micros(200 * round));
    if fate == Fate::Killed {
        worker.kill_and_wait();
        return parent();
    }
    worker.stop();
    parent();
    is_dismissed.store(1, SeqCst);
    worker.send_signal(SIGCONT);
    note!(worker.wait());
}

/// The worker counts in bytes, and the parent's one byte may land anywhere among them.
fn while_sending(pair: &Pair, fate: Fate) {
    const PARENTS: u8 = 255;
    let numbers: Vec<u8> = (0..PARENTS).collect();
    for round in 0..ROUNDS {
        let socket = pair.lane();
        let step = || {
            socket.send_all(&numbers);
            true
        };
        let send = || {
            beside_a_worker(fate, round, step, || note!(socket.write(&[PARENTS])));
            note!(socket.close());
        };
        pair.at_once(send, || {
            let (Data(bytes), end) = socket.read_to_end();
            let (parents, workers): (Vec<u8>, Vec<u8>) = bytes.iter().partition(|b| **b == PARENTS);
            let is_in_order = workers.chunks(numbers.len()).all(|run| numbers.starts_with(run));
            note!(end, parents.len(), is_in_order, socket.close());
        });
    }
}

/// A killed worker may take the bytes of its last call with it, and no others.
fn while_receiving(pair: &Pair, fate: Fate) {
    const LENGTH: usize = 64 * KIB;
    const ROOM: usize = 2;
    for round in 0..ROUNDS {
        let (socket, taken) = (pair.lane(), shared_counter());
        let step = || {
            let length = socket.recv_into(&mut [0; ROOM], 0).unwrap();
            taken.fetch_add(length, SeqCst);
            length > 0
        };
        let receive = || {
            let mut rest = Data::default();
            beside_a_worker(fate, round, step, || {
                let end;
                (rest, end) = socket.read_to_end();
                note!(end, pattern(LENGTH).ends_with(&rest.0));
            });
            let lost = LENGTH.checked_sub(rest.0.len() + taken.load(SeqCst));
            note!(lost.is_some_and(|lost| lost <= if fate == Fate::Killed { ROOM } else { 0 }));
        };
        pair.at_once(receive, || note!(socket.write(&pattern(LENGTH)), socket.shutdown(SHUT_WR)));
        note!(socket.close());
    }
}

/// The worker takes no bytes, so the parent can use the connection as if it were alone.
fn while_waiting(pair: &Pair, fate: Fate, timeout: c_int) {
    for round in 0..ROUNDS {
        let socket = pair.lane();
        let set = Epoll::watching(socket, IN);
        let step = || match round % 3 {
            0 => socket.poll(IN, timeout).is_ok(),
            1 => set.wait(timeout).is_ok(),
            _ => {
                socket.recv_into(&mut [0], MSG_PEEK | if timeout == 0 { MSG_DONTWAIT } else { 0 })
                    != Ok(0)
            }
        };
        let parent = || {
            pair.channel.meet();
            note!(set.wait(LONG));
            pair.trade_messages(socket);
            note!(socket.write(b"last"), socket.shutdown(SHUT_WR), socket.read_to_end());
            note!(socket.close());
        };
        let peer = || {
            pair.channel.meet();
            pair.trade_messages(socket);
            note!(socket.read_to_end(), socket.close());
        };
        pair.at_once(|| beside_a_worker(fate, round, step, parent), peer);
        set.0.close().unwrap();
    }
}

fn killed_while_sending(pair: &Pair) {
    while_sending(pair, Fate::Killed);
}

fn stopped_while_sending(pair: &Pair) {
    while_sending(pair, Fate::Stopped);
}

fn killed_while_receiving(pair: &Pair) {
    while_receiving(pair, Fate::Killed);
}

fn stopped_while_receiving(pair: &Pair) {
    while_receiving(pair, Fate::Stopped);
}

fn killed_while_polling(pair: &Pair) {
    while_waiting(pair, Fate::Killed, 0);
}

fn stopped_while_polling(pair: &Pair) {
    while_waiting(pair, Fate::Stopped, 0);
}

fn killed_while_asleep(pair: &Pair) {
    while_waiting(pair, Fate::Killed, LONG);
}

fn stopped_while_asleep(pair: &Pair) {
    while_waiting(pair, Fate::Stopped, LONG);
}

/// The worker's child looks at their epoll set, which has events that only the worker could end.
fn stopped_with_news_in_a_shared_set(pair: &Pair) {
    let stage = shared_counter();
    let await_stage = |number| wait_until(|| stage.load(SeqCst) == number);
    let work = || {
        let socket = pair.lane();
        let set = Epoll::watching(socket, IN);
        note!(set.wait(20));
        let child = in_child(|| {
            await_stage(2);
            note!(set.wait(0).is_ok());
            stage.store(3, SeqCst);
        });
        stage.store(1, SeqCst);
        note!(child.wait(), socket.recv_exactly(4));
    };
    let supervise = || {
        let worker = in_child(work);
        await_stage(1);
        worker.stop();
        pair.channel.meet();
        pair.both(pause);
        stage.store(2, SeqCst);
        await_stage(3);
        worker.send_signal(SIGCONT);
        note!(worker.wait());
    };
    pair.at_once(supervise, || {
        let socket = pair.lane();
        pair.channel.meet();
        pair.both(|| socket.send_all(b"news"));
    });
}
