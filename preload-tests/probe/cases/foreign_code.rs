//! Sockets that are used from fork handlers, destructors, and signal handlers in awkward places.

use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::thread;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    early_fork_handler_reconnects,
    late_fork_handler_reconnects,
    early_fork_handlers_keep_the_order,
    late_fork_handlers_keep_the_order,
    fork_handler_waits_for_a_sending_thread,
    fork_handler_closes_the_parents_socket,
    signal_handler_sends_inside_malloc_beside_forks,
    signal_handler_sends_inside_fork_and_exec,
    library_destructor_reads_and_writes,
    last_exit_handler_reads_and_writes,
    thread_destructor_reads_and_writes
];

const FORKS: usize = 100;

/// The new connection takes the number of the old one.
fn reconnects_in_the_child(pair: &Pair, when: Registered) {
    let (socket, (listener, address)) = (pair.lane(), pair.listen());
    let reconnect = move || note!(socket.close(), Fd::connected_to(address) == socket);
    pair.b(|| {
        around_forks(when, || (), || (), reconnect);
        note!(in_child(|| socket.send_all(b"from the child")).wait());
    });
    pair.a(|| note!(listener.accept().unwrap().read_to_end(), socket.recv(100, MSG_DONTWAIT)));
    pair.prove_lane(socket);
}

fn early_fork_handler_reconnects(pair: &Pair) {
    reconnects_in_the_child(pair, Registered::BeforeEveryLibrary);
}

fn late_fork_handler_reconnects(pair: &Pair) {
    reconnects_in_the_child(pair, Registered::InMain);
}

/// Each handler echoes one word. The parent's waits for the child's.
fn handlers_keep_the_order(pair: &Pair, when: Registered) {
    let (socket, [reader, writer]) = (pair.lane(), new_pipe());
    let echo_word = move || socket.send_all(&socket.recv_exactly(4).0);
    pair.deliver_to_a(socket, b"one two six ten end ");
    pair.a(|| {
        let parent = move || note!(reader.read(1), echo_word());
        around_forks(when, echo_word, parent, move || note!(echo_word()));
        echo_word();
        note!(in_child(|| writer.send_all(b"x")).wait(), echo_word());
    });
    pair.b(|| note!(socket.recv_exactly(20)));
    pair.prove_lane(socket);
}

fn early_fork_handlers_keep_the_order(pair: &Pair) {
    handlers_keep_the_order(pair, Registered::BeforeEveryLibrary);
}

fn late_fork_handlers_keep_the_order(pair: &Pair) {
    handlers_keep_the_order(pair, Registered::InMain);
}

/// As one that takes the mutex under which a library sends.
fn fork_handler_waits_for_a_sending_thread(pair: &Pair) {
    let socket = pair.lane();
    let [handlers_end, threads_end] = new_unix_pair();
    pair.a(|| {
        let sender = thread::spawn(move || {
            note!(threads_end.read(1), socket.write(b"during the fork"), socket.dup());
            threads_end.send_all(b"x");
        });
        let prepare = move || drop((handlers_end.write(b"x"), handlers_end.read(1)));
        around_forks(Registered::BeforeEveryLibrary, prepare, || (), || ());
        note!(in_child(|| ()).wait(), sender.join().is_ok());
    });
    pair.b(|| note!(socket.recv_exactly(15)));
    pair.prove_lane(socket);
}

fn fork_handler_closes_the_parents_socket(pair: &Pair) {
    let socket = pair.lane();
    let close_in_the_handler = || {
        let prepare = move || {
            let errno = replace_errno(0);
            note!(socket.write(b"goodbye"), socket.close());
            replace_errno(errno);
        };
        around_forks(Registered::BeforeEveryLibrary, prepare, || (), || ());
        note!(in_child(|| note!(socket.write(b"too late"))).wait());
    };
    pair.at_once(close_in_the_handler, || note!(socket.read_to_end()));
}

/// `a` sends from a signal handler all through `work`, and `b` must get every byte.
fn sends_from_a_handler(pair: &Pair, work: impl FnOnce()) {
    static SOCKET: AtomicI32 = AtomicI32::new(-1);
    static SENT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn send_one(_: c_int) {
        let interrupted = replace_errno(0);
        SENT.fetch_add(Fd(SOCKET.load(SeqCst)).send(b"x", MSG_DONTWAIT).unwrap_or(0), SeqCst);
        replace_errno(interrupted);
    }
    let socket = pair.lane();
    SOCKET.store(socket.0, SeqCst);
    handle_signal(SIGALRM, SA_RESTART, send_one);
    let sent = pair.number_from_a(|| {
        under_alarms(1, work);
        block_signal(SIGALRM);
        note!(socket.shutdown(SHUT_WR));
        SENT.load(SeqCst)
    });
    pair.b(|| note!(socket.read_to_end() == (Data(vec![b'x'; sent]), Ok(()))));
}

fn signal_handler_sends_inside_malloc_beside_forks(pair: &Pair) {
    let is_done = AtomicBool::new(false);
    let allocate = || {
        while !is_done.load(SeqCst) {
            black_box(Vec::<u8>::with_capacity(5000));
        }
    };
    sends_from_a_handler(pair, || {
        thread::scope(|scope| {
            scope.spawn(allocate);
            block_signal(SIGALRM);
            (0..FORKS).for_each(|_| drop(in_child(|| exit_without_handlers()).wait()));
            is_done.store(true, SeqCst);
        })
    });
}

fn signal_handler_sends_inside_fork_and_exec(pair: &Pair) {
    sends_from_a_handler(pair, || {
        for _ in 0..FORKS {
            in_child(|| exit_without_handlers()).wait();
            assert!(exec_missing_program(Exec::Execv) == Err(Errno(ENOENT)));
        }
    });
}

/// `arrange` has its argument run on the way out. It reads what waits, and then writes more than
/// a ring holds.
fn last_words(pair: &Pair, arrange: impl FnOnce(Box<dyn Fn() + Send + Sync>)) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"a last request");
    let answer = move || note!(socket.recv_exactly(14), socket.write(&pattern(2 * MIB)));
    let leave = || {
        arrange(Box::new(answer));
        std::process::exit(0);
    };
    pair.at_once(leave, || note!(socket.read_to_end()));
}

fn library_destructor_reads_and_writes(pair: &Pair) {
    last_words(pair, |answer| at_exit(Finaliser::LibraryDestructor, answer));
}

fn last_exit_handler_reads_and_writes(pair: &Pair) {
    last_words(pair, |answer| at_exit(Finaliser::FirstExitHandler, answer));
}

fn thread_destructor_reads_and_writes(pair: &Pair) {
    struct OnDrop(Box<dyn Fn() + Send + Sync>);
    impl Drop for OnDrop {
        fn drop(&mut self) {
            self.0();
        }
    }
    thread_local!(static SLOT: std::cell::Cell<Option<OnDrop>> = const { std::cell::Cell::new(None) });
    last_words(pair, |answer| thread::spawn(|| SLOT.set(Some(OnDrop(answer)))).join().unwrap());
}
