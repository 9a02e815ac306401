//! A child that inherits a socket, and never uses it, must not disturb its parent.

use std::thread;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    fork_and_exec,
    fork_close_the_set_and_exec,
    fork_close_everything_and_exec,
    vfork_and_exec,
    posix_spawn,
    system,
    popen,
    system_and_then_an_idle_worker,
    vforks_that_overlap,
    lane_returns_after_a_child_has_had_a_copy,
    lane_is_never_left_for_a_child_that_does_not_get_it,
    holder_that_cannot_be_inspected,
    one_shot_is_spent_for_the_whole_family,
    one_shot_gives_a_socket_to_one_thread_after_a_fork
];

/// Long enough for any machine, and short enough that a lost event shows in the transcript.
const PATIENCE: c_int = 10_000;

/// `run_true` gets the parent's epoll set.
fn leaves_the_parent_alone(pair: &Pair, run_true: fn(Epoll)) {
    for trigger in [0, EPOLLET, EPOLLONESHOT] {
        let socket = pair.lane();
        let set = Epoll::watching(socket, IN | trigger);
        pair.a(|| note!(set.wait(20)));
        pair.b(|| socket.send_all(b"waiting"));
        pair.a(|| {
            run_true(set);
            note!(set.wait(PATIENCE), socket.recv_exactly(7));
            note!((trigger == EPOLLONESHOT).then(|| set.modify(socket, IN | trigger, 2)));
        });
        pair.a_woken_by_b(
            || note!(set.wait(PATIENCE), socket.recv_exactly(5)),
            || socket.send_all(b"later"),
        );
        pair.prove_lane(socket);
        pair.both(|| note!(socket.close(), set.0.close()));
    }
    wakes_sleeping_threads(pair, run_true);
}

fn wakes_sleeping_threads(pair: &Pair, run_true: fn(Epoll)) {
    let waiters = [None, Some(Waiter::Poll), Some(Waiter::Epoll)].map(|way| (way, pair.lane()));
    let sleep = |(waiter, socket): (Option<Waiter>, Fd)| {
        let wait = move |waiter: Waiter| waiter.wait(&[(socket, IN)], PATIENCE);
        thread::spawn(move || (waiter.map(wait), socket.recv_exactly(4)))
    };
    let threads = pair.pick(|| Some(waiters.map(sleep)), || None);
    pause();
    pair.a(|| run_true(Epoll::create()));
    pair.b(|| waiters.iter().for_each(|(_, socket)| socket.send_all(b"wake")));
    pair.both(|| note!(threads.map(|threads| threads.map(|thread| thread.join().unwrap()))));
    waiters.iter().for_each(|(_, socket)| pair.prove_lane(*socket));
}

fn exec_true_after(prepare: impl FnOnce()) {
    let child = in_child(|| {
        prepare();
        exec_shell(Exec::Execv, c"exec /bin/true");
    });
    note!(child.wait());
}

fn fork_and_exec(pair: &Pair) {
    leaves_the_parent_alone(pair, |_| exec_true_after(|| ()));
}

fn fork_close_the_set_and_exec(pair: &Pair) {
    leaves_the_parent_alone(pair, |set| exec_true_after(|| note!(set.0.close())));
}

fn fork_close_everything_and_exec(pair: &Pair) {
    leaves_the_parent_alone(pair, |_| exec_true_after(|| Fd(3).closefrom()));
}

fn vfork_and_exec(pair: &Pair) {
    leaves_the_parent_alone(pair, |_| note!(vfork_closing(c"exec /bin/true", Fd(-1)).wait()));
}

fn posix_spawn(pair: &Pair) {
    leaves_the_parent_alone(pair, |_| note!(spawn_shell(c"exec /bin/true", Fd(2)).wait()));
}

fn system(pair: &Pair) {
    leaves_the_parent_alone(pair, |_| note!(run_system(c"/bin/true")));
}

fn popen(pair: &Pair) {
    leaves_the_parent_alone(pair, |_| note!(Stream::popen(c"/bin/true").pclose()));
}

/// The worker holds the socket too, but it is no reason to keep the socket on TCP.
fn system_and_then_an_idle_worker(pair: &Pair) {
    let (socket, [reader, _writer]) = (pair.lane(), new_pipe());
    note!(run_system(c"true"));
    let worker = in_child(|| drop(reader.read(1)));
    pair.prove_lane(socket);
    note!(worker.kill_and_wait());
}

/// One thread's child has gone on to exec while another's still has the memory.
fn vforks_that_overlap(pair: &Pair) {
    let socket = pair.lane();
    let ([announced, announcer], [gate, opener]) = (new_pipe(), new_pipe());
    let slow = thread::spawn(move || vfork_slowly(announcer, gate).wait());
    note!(announced.read(1), vfork_closing(c"exec /bin/true", Fd(-1)).wait());
    let newer = pair.connection();
    for _ in 0..5 {
        pair.trade_messages(socket);
        pair.trade_messages(newer);
    }
    pair.deliver_to_a(newer, b"unread");
    note!(opener.write(b"x"), slow.join().unwrap());
    pair.a(|| note!(newer.recv_exactly(6)));
    pair.prove_lane(socket);
    pair.prove_lane(newer);
}

fn lane_returns_after_a_child_has_had_a_copy(pair: &Pair) {
    for start in [spawn_shell, vfork_passing] {
        let socket = pair.lane();
        socket.fcntl(F_SETFD, FD_CLOEXEC).unwrap();
        pair.at_once(
            || note!(start(c"echo child", socket).wait()),
            || note!(socket.recv_exactly(6)),
        );
        pair.prove_lane(socket);
    }
}

fn lane_is_never_left_for_a_child_that_does_not_get_it(pair: &Pair) {
    const LENGTH: usize = 4 * KIB;
    let socket = pair.lane();
    socket.fcntl(F_SETFD, FD_CLOEXEC).unwrap();
    let starts: [fn(); 3] = [
        || exec_true_after(|| ()),
        || note!(vfork_closing(c"exec /bin/true", Fd(-1)).wait()),
        || note!(spawn_shell(c"exec /bin/true", Fd(2)).wait()),
    ];
    for start in starts {
        pair.both(start);
        let receive = || note!(socket.recv_exactly(LENGTH).is_pattern());
        pair.at_once(
            || pair.receive_by_lane(socket, LENGTH, receive),
            || {
                pause();
                socket.send_all(&pattern(LENGTH));
            },
        );
    }
}

/// Nobody but root may list the descriptors of a program whose file cannot be read.
fn holder_that_cannot_be_inspected(pair: &Pair) {
    use std::os::unix::fs::PermissionsExt;
    use std::process::{Command, Stdio};
    let start_holder = |socket: Fd| {
        std::fs::copy("/bin/sh", "unreadable").unwrap();
        std::fs::set_permissions("unreadable", PermissionsExt::from_mode(0o111)).unwrap();
        let script = format!("read _; read word <&{0}; echo $word >&{0}", socket.0);
        let mut holder = Command::new("./unreadable");
        let holder = holder.args(["-c", &script]).env_clear().stdin(Stdio::piped()).spawn();
        std::fs::remove_file("unreadable").unwrap();
        holder.unwrap()
    };
    note!(change_user());
    let socket = pair.connection();
    let holder = pair.pick(|| Some(start_holder(socket)), || None);
    for _ in 0..20 {
        pair.trade_messages(socket);
        pair.trade_messages(socket);
        pause();
    }
    pair.deliver_to_a(socket, b"holder\n");
    // Waiting closes the holder's input, which tells it to go on.
    pair.at_once(|| note!(holder.unwrap().wait()), || note!(socket.recv_exactly(7)));
}

fn one_shot_is_spent_for_the_whole_family(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN | EPOLLONESHOT);
    let rearm = |token| set.modify(socket, IN | EPOLLONESHOT, token);
    pair.deliver_to_a(socket, b"never read");
    pair.a(|| {
        note!(in_child(|| note!(set.wait(0))).wait(), set.wait(20));
        note!(rearm(2), set.wait(0), in_child(|| note!(set.wait(20))).wait());
        note!(in_child(|| note!(rearm(3))).wait(), set.wait(0), set.wait(20));
    });
}

fn one_shot_gives_a_socket_to_one_thread_after_a_fork(pair: &Pair) {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    const ROUNDS: usize = 1000;
    let sockets = [(); 3].map(|()| pair.lane());
    let (set, [finished, finish]) = (Epoll::create(), new_pipe());
    let (owners, overlaps) = (sockets.map(|_| AtomicUsize::new(0)), AtomicUsize::new(0));
    let serve = || {
        while let [(token, _)] = set.wait_by(Waiter::Epoll, 1, LONG).unwrap()[..]
            && let Some(socket) = sockets.get(token as usize)
        {
            overlaps.fetch_add(owners[token as usize].fetch_add(1, SeqCst), SeqCst);
            socket.send_all(&socket.recv(100, MSG_DONTWAIT).unwrap_or_default().0);
            thread::yield_now();
            owners[token as usize].fetch_sub(1, SeqCst);
            set.modify(*socket, IN | EPOLLONESHOT, token).unwrap();
        }
    };
    set.add(finished, IN, u64::MAX).unwrap();
    for (token, socket) in (0..).zip(sockets) {
        set.add(socket, IN | EPOLLONESHOT, token).unwrap();
    }
    pair.both(|| note!(in_child(|| ()).wait()));
    thread::scope(|scope| {
        pair.pick(|| (0..4).for_each(|_| drop(scope.spawn(serve))), || ());
        pair.b(|| {
            for _ in 0..ROUNDS {
                sockets.iter().for_each(|socket| socket.send_all(b"request"));
                sockets.iter().for_each(|socket| assert!(socket.recv_exactly(7).0 == b"request"));
            }
        });
        finish.send_all(b"x");
    });
    note!(overlaps.load(SeqCst));
}
