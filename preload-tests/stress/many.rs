//! Many connections, side by side or one after another.

use std::io::Read;
use std::net::Shutdown;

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
