//! The two ends of a case. Both run the same function, and each acts in its own steps.
//!
//! A step ends on both sides before the next begins. Its bytes may still be on their way, so a case
//! waits for what it expects before it looks without blocking.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use libc::{SHUT_WR, SIGSTOP};

use crate::channel::Channel;
use crate::data::{KIB, pattern, pattern_at};
use crate::sys::{Fd, signal_self};

const PROMOTION_DEADLINE: Duration = Duration::from_secs(20);
const MESSAGE_LENGTH: usize = 2 * KIB;
const MESSAGES_IN_A_ROUND: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// Accepts.
    A,
    /// Connects.
    B,
}

pub struct Pair {
    pub side: Side,
    pub channel: Channel,
    pub a_ipv4: Ipv4Addr,
    pub a_ipv6: Ipv6Addr,
    pub expects_lane: bool,
}

/// Lets a call elsewhere fall asleep. No transcript may depend on whether it has.
pub fn pause() {
    thread::sleep(Duration::from_millis(50));
}

impl Pair {
    pub fn a(&self, step: impl FnOnce()) {
        self.at_once(step, || ());
    }

    pub fn b(&self, step: impl FnOnce()) {
        self.at_once(|| (), step);
    }

    pub fn both(&self, step: impl FnOnce()) {
        step();
        self.channel.meet();
    }

    pub fn at_once(&self, on_a: impl FnOnce(), on_b: impl FnOnce()) {
        self.both(|| self.pick(on_a, on_b));
    }

    /// `a` makes a blocking call, and a little later `b` does what ends it.
    pub fn a_woken_by_b(&self, on_a: impl FnOnce(), on_b: impl FnOnce()) {
        self.at_once(on_a, || {
            pause();
            on_b();
        });
    }

    /// `a` acts while `b` is stopped. The supervisor of `b` keeps its place on the channel.
    pub fn a_while_b_is_stopped(&self, step: impl FnOnce()) {
        let on_a = || {
            self.channel.meet();
            self.both(step);
        };
        self.pick(on_a, || signal_self(SIGSTOP));
    }

    /// This end's value, with no waiting for the other.
    pub fn pick<T>(&self, on_a: impl FnOnce() -> T, on_b: impl FnOnce() -> T) -> T {
        match self.side {
            Side::A => on_a(),
            Side::B => on_b(),
        }
    }

    /// A step of `a` whose result both ends learn.
    pub fn number_from_a(&self, step: impl FnOnce() -> usize) -> usize {
        let ours = self.pick(step, || 0);
        ours + self.channel.exchange(ours).expect("the other end is gone")
    }

    /// `a` gets a listener, `b` a fresh socket, and both the listener's address.
    pub fn listen_at(&self, host: IpAddr) -> (Fd, SocketAddr) {
        let mut address = SocketAddr::new(host, 0);
        let socket = Fd::tcp_socket(address, 0);
        address.set_port(self.number_from_a(|| socket.listen_at(address).port().into()) as u16);
        (socket, address)
    }

    pub fn listen(&self) -> (Fd, SocketAddr) {
        self.listen_at(self.a_ipv4.into())
    }

    /// Finishes what [`Self::listen`] began, and closes the listener.
    pub fn establish(&self, socket: Fd, address: SocketAddr) -> Fd {
        let accept = || socket.accept().and_then(|accepted| socket.close().map(|_| accepted));
        self.pick(accept, || socket.connect(address).map(|_| socket)).unwrap()
    }

    /// A connection that has carried nothing.
    pub fn connection(&self) -> Fd {
        let (socket, address) = self.listen();
        self.establish(socket, address)
    }

    /// A connection that is on a lane, if the library is there.
    pub fn lane(&self) -> Fd {
        let socket = self.connection();
        self.prove_lane(socket);
        socket
    }

    /// Trades messages until the kernel shows that they go round TCP in both directions.
    #[track_caller]
    pub fn prove_lane(&self, socket: Fd) {
        const OFF_TCP: usize = 1;
        const OUT_OF_TIME: usize = 2;
        let deadline = Instant::now() + PROMOTION_DEADLINE;
        loop {
            let over_tcp = socket.tcp_bytes_during(|| self.trade_messages(socket));
            let off_tcp = !self.expects_lane || over_tcp < 2 * MESSAGE_LENGTH;
            let ours = usize::from(off_tcp) * OFF_TCP
                + usize::from(Instant::now() > deadline) * OUT_OF_TIME;
            let theirs = self.channel.exchange(ours).expect("the other end is gone");
            if ours & theirs & OFF_TCP != 0 {
                return;
            }
            assert!(
                (ours | theirs) & OUT_OF_TIME == 0,
                "no lane: {over_tcp} of the last {} bytes came to this end over TCP",
                MESSAGE_LENGTH * MESSAGES_IN_A_ROUND
            );
        }
    }

    /// Keeps connections to an echo server busy, all at once, until each has reached a lane.
    pub fn keep_busy(&self, address: SocketAddr, connections: usize) {
        let client = || {
            let (socket, message) = (Fd::connected_to(address), pattern(16 * KIB));
            let round_trip = || {
                socket.send_all(&message);
                assert!(socket.recv_exactly(message.len()).0 == message);
            };
            let start = Instant::now();
            while socket.tcp_bytes_during(round_trip) > KIB && self.expects_lane {
                assert!(start.elapsed() < PROMOTION_DEADLINE, "no lane");
            }
            (socket.shutdown(SHUT_WR), socket.read_to_end())
        };
        thread::scope(|scope| {
            let clients: Vec<_> = (0..connections).map(|_| scope.spawn(client)).collect();
            clients.into_iter().for_each(|client| note!(client.join().unwrap()));
        });
    }

    /// Shows that a connection works both ways, by whatever path.
    pub fn trade_messages(&self, socket: Fd) {
        let message = pattern(MESSAGE_LENGTH);
        for _ in 0..MESSAGES_IN_A_ROUND {
            self.pick(|| (), || socket.send_all(&message));
            assert!(socket.recv_exactly(MESSAGE_LENGTH).0 == message, "a message was damaged");
            self.pick(|| socket.send_all(&message), || ());
        }
    }

    /// Trades small messages so slowly that `a` gives up spinning for them.
    pub fn chat_slowly(&self, socket: Fd) {
        for turn in 0..60 {
            let message = pattern_at(turn, 64);
            let ask = || {
                thread::sleep(Duration::from_millis(1));
                socket.send_all(&message);
            };
            self.pick(|| (), ask);
            assert!(socket.recv_exactly(message.len()).0 == message, "a message was damaged");
            self.pick(|| socket.send_all(&message), || ());
        }
    }

    /// Asserts that most of the `length` bytes that `receive` takes come by the lane.
    #[track_caller]
    pub fn receive_by_lane(&self, socket: Fd, length: usize, receive: impl FnOnce()) {
        let over_tcp = socket.tcp_bytes_during(receive);
        assert!(
            !self.expects_lane || over_tcp < length / 2,
            "TCP carried {over_tcp} of {length} bytes"
        );
    }

    /// `b` sends, and the step ends when the bytes wait, unread, at `a`.
    pub fn deliver_to_a(&self, socket: Fd, bytes: &[u8]) {
        let before = self.number_from_a(|| socket.unread());
        self.at_once(|| socket.await_unread(before + bytes.len()), || socket.send_all(bytes));
    }
}
