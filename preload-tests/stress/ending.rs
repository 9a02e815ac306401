//! Idle lanes that end when a script says so, by making the file `end` at the client.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::time::Instant;

use crate::chat;
use crate::endpoint::{Endpoint, wait_for};

const LAST_WORDS: &str = "last words";

pub fn run(mut endpoint: Endpoint, count: usize, how: &str) {
    let sockets: Vec<_> = (0..count).map(|_| endpoint.open().expect("open a connection")).collect();
    sockets.iter().for_each(chat::reach_lane);
    println!("idle");
    if endpoint.is_server {
        let expected = if how == "close" { "" } else { LAST_WORDS };
        for socket in sockets {
            assert_eq!(io::read_to_string(socket).expect("a clean end of file"), expected);
        }
        return;
    }
    wait_for("the word to end", || fs::exists("end").expect("look for a file").then_some(()));
    let start = Instant::now();
    match how {
        "close" => drop(sockets),
        "send" => sockets.into_iter().for_each(say_last_words),
        "fork" => {
            leave_it_to_a_child();
            sockets.into_iter().for_each(say_last_words);
        }
        _ => panic!("unknown ending {how}"),
    }
    println!("took_ms={}", start.elapsed().as_millis());
}

fn say_last_words(mut socket: TcpStream) {
    socket.write_all(LAST_WORDS.as_bytes()).expect("send");
}

#[allow(unsafe_code)]
fn leave_it_to_a_child() {
    // SAFETY: this program has one thread of its own.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "fork");
    if child > 0 {
        std::process::exit(0);
    }
}
