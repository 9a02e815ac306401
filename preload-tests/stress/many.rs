//! Many connections, side by side or one after another.

use std::io::Read;
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::census;
use crate::chat::{self, BUSY_ROUNDS};
use crate::endpoint::Endpoint;

/// Enough for whatever is allocated once, such as the RDMA libraries.
const WARM_UP: usize = 20;

pub fn crowd(mut endpoint: Endpoint, count: usize) {
    // The first message keeps the client from overrunning the listener's backlog.
    let mut open = |_| {
        let socket = endpoint.open().expect("open a connection");
        chat::exchange(&socket, 0).expect("a first message");
        socket
    };
    let sockets: Vec<_> = (0..count).map(&mut open).collect();
    for round in 0..BUSY_ROUNDS {
        for step in [chat::say, chat::hear] {
            for (socket, number) in sockets.iter().zip(round * count as u64..) {
                step(socket, number).expect("a message");
            }
        }
    }
    sockets.iter().for_each(|socket| socket.shutdown(Shutdown::Write).expect("shut down"));
    for mut socket in &sockets {
        assert_eq!(socket.read(&mut [0]).expect("the end of file"), 0);
    }
    println!("connections={}", sockets.len());
}

/// The idle ones trade a message now and then while they are opened, so as not to lose their lanes.
pub fn idle(mut endpoint: Endpoint, count: usize, rounds: u64) {
    const BETWEEN_VISITS: usize = 25;
    let visit = |sockets: &[TcpStream]| {
        for step in [chat::say, chat::hear] {
            sockets.iter().for_each(|socket| step(socket, 0).expect("a message"));
        }
    };
    let mut sockets = Vec::new();
    for number in 0..=count {
        sockets.push(endpoint.open().expect("open a connection"));
        chat::reach_lane(&sockets[number]);
        if number % BETWEEN_VISITS == 0 {
            visit(&sockets);
        }
    }
    visit(&sockets);
    thread::sleep(Duration::from_secs(1));

    let spent = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).expect("a time");
    let (busy, before) = (&sockets[count], spent());
    (0..rounds).for_each(|number| chat::exchange(busy, number).expect("a round trip"));
    let microseconds = (spent() - before).as_micros();

    let by_tcp: Vec<_> = sockets.iter().map(chat::tcp_bytes_received).collect();
    visit(&sockets);
    visit(&sockets);
    let is_lane =
        |(socket, before): &(&TcpStream, u64)| chat::tcp_bytes_received(socket) == *before;
    let lanes = sockets.iter().zip(by_tcp).filter(is_lane).count();
    println!("lanes={lanes} processor_us={microseconds}");
}

pub fn fill(mut endpoint: Endpoint) {
    let mut sockets = Vec::new();
    let error = loop {
        let busy = endpoint.open().and_then(|socket| {
            (0..BUSY_ROUNDS).try_for_each(|number| chat::exchange(&socket, number))?;
            Ok(socket)
        });
        match busy {
            Ok(socket) => sockets.push(socket),
            Err(error) => break error,
        }
    };
    println!("connections={} errno={}", sockets.len(), error.raw_os_error().unwrap_or(0));
}

pub fn churn(mut endpoint: Endpoint, count: usize) {
    census::print("start");
    for (moment, count) in [("warm", WARM_UP), ("end", count)] {
        (0..count).for_each(|_| chat::reach_lane(&endpoint.open().expect("open a connection")));
        census::print(moment);
    }
}
