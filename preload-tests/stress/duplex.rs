//! A two-way stream that a script can watch and end, through files.
//!
//! `NAME.port` holds the client's port. `NAME.lane` or `NAME.tcp` is created whenever a stretch of
//! the incoming stream has come by that path.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use crate::chat::tcp_bytes_received;
use crate::endpoint::Endpoint;
use crate::transfer::{Pace, Transfer};

/// More than an RDMA ring holds, so a stretch is not merely the backlog of a broken lane.
const STRETCH: u64 = 512 << 10;

pub fn run(endpoint: Endpoint, name: &str) {
    let (is_server, file) = (endpoint.is_server, |extension| format!("{name}.{extension}"));
    let socket = endpoint.open_once();
    let client = if is_server { socket.peer_addr() } else { socket.local_addr() };
    fs::write(file("port"), client.expect("an address").port().to_string())
        .expect("write the port");
    println!("connected");

    let transfer = Transfer::start(socket, Pace::Bursts, is_server.into(), None);
    let counts = || {
        (transfer.shared.received.bytes.load(SeqCst), tcp_bytes_received(&transfer.shared.socket))
    };
    let (mut judged, mut moved, mut longest_stall) =
        (counts(), (0, Instant::now()), Duration::ZERO);
    while !transfer.reader.is_finished() && !fs::exists(file("stop")).expect("look for a file") {
        thread::sleep(Duration::from_millis(50));
        let now = counts();
        longest_stall = longest_stall.max(moved.1.elapsed());
        if now.0 > moved.0 {
            moved = (now.0, Instant::now());
        }
        let (bytes, by_tcp) = (now.0 - judged.0, now.1 - judged.1);
        if bytes >= STRETCH {
            judged = now;
            if by_tcp < bytes / 10 || by_tcp > bytes / 10 * 9 {
                fs::write(file(if by_tcp < bytes / 2 { "lane" } else { "tcp" }), "")
                    .expect("write the path");
            }
        }
    }
    let outcome = transfer.finish();
    assert_eq!(outcome.errors, []);
    let stall = longest_stall.as_millis();
    println!("sent={} received={} longest_stall_ms={stall}", outcome.sent, outcome.received);
}
