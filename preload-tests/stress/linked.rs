//! A client with many lanes to one echo server, which so share a link.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::thread;

use crate::census;
use crate::chat::{self, MESSAGE, pattern, tcp_bytes_received};
use crate::endpoint::{Endpoint, wait_for};

const PIECE: usize = 64 << 10;

/// Runs until it is killed.
pub fn echo(mut endpoint: Endpoint) {
    loop {
        let mut socket = endpoint.open().expect("accept");
        thread::spawn(move || {
            let mut bytes = vec![0; PIECE];
            while let Ok(len @ 1..) = socket.read(&mut bytes)
                && socket.write_all(&bytes[..len]).is_ok()
            {}
        });
    }
}

pub fn run(mut endpoint: Endpoint, count: usize, scene: &str) {
    census::print_now("start");
    let mut open = |_| {
        let socket = endpoint.open().expect("open a connection");
        chat::exchange(&socket, 0).expect("a first message");
        socket
    };
    let sockets: Vec<_> = (0..count).map(&mut open).collect();
    reach_lanes(&sockets);
    println!("linked");
    match scene {
        "count" => {
            census::print_now("busy");
            wait_for("the file `stop`", || fs::exists("stop").expect("look").then_some(()));
        }
        "slow-reader" => slow_reader(&sockets),
        "flood" => flood(&sockets),
        "spoil" => return spoil(),
        "stream" => stream(&sockets),
        "outlive" => return outlive(&sockets),
        _ => panic!("unknown scene: {scene}"),
    }
    reach_lanes(&sockets);
}

/// One round trip on each. Returns how many of the replies went round TCP.
fn round(sockets: &[TcpStream]) -> usize {
    let (before, first) =
        (Vec::from_iter(sockets.iter().map(tcp_bytes_received)), fastrand::u32(..));
    for step in [chat::say, chat::hear] {
        for (socket, number) in sockets.iter().zip(u64::from(first)..) {
            step(socket, number).expect("a message");
        }
    }
    let by_tcp =
        sockets.iter().zip(before).map(|(socket, before)| tcp_bytes_received(socket) - before);
    by_tcp.filter(|bytes| *bytes < MESSAGE as u64 / 2).count()
}

fn reach_lanes(sockets: &[TcpStream]) {
    let is_there = |_| round(sockets) == sockets.len();
    wait_for("a lane for each", || (0..chat::BUSY_ROUNDS).any(is_there).then_some(()));
}

fn send_pieces(mut socket: &TcpStream, pieces: usize) {
    for offset in (0..pieces).map(|piece| (piece * PIECE) as u64) {
        socket.write_all(pattern(offset, PIECE)).expect("send");
    }
}

fn receive_pieces(mut socket: &TcpStream, pieces: usize) {
    let mut bytes = vec![0; PIECE];
    for offset in (0..pieces).map(|piece| (piece * PIECE) as u64) {
        socket.read_exact(&mut bytes).expect("receive");
        assert!(bytes == pattern(offset, PIECE), "wrong bytes after {offset}");
    }
}

/// One connection leaves a megabyte unread, on its lane, while the others go on.
fn slow_reader(sockets: &[TcpStream]) {
    let (slow, others) = sockets.split_last().expect("a connection");
    let before = tcp_bytes_received(slow);
    send_pieces(slow, 16);
    (0..20).for_each(|_| assert_eq!(round(others), others.len()));
    receive_pieces(slow, 16);
    println!("slow_by_tcp={}", tcp_bytes_received(slow) - before);
}

/// All leave bytes unread at once.
fn flood(sockets: &[TcpStream]) {
    let by_tcp = || sockets.iter().map(tcp_bytes_received).sum::<u64>();
    let before = by_tcp();
    sockets.iter().for_each(|socket| send_pieces(socket, 2));
    sockets.iter().for_each(|socket| receive_pieces(socket, 2));
    println!("flood={} flood_by_tcp={}", sockets.len() * 2 * PIECE, by_tcp() - before);
}

/// Fills all that it shares with the server with noise, rings every doorbell, and leaves unseen.
#[allow(unsafe_code)]
fn spoil() {
    let memory = File::options().write(true).open("/proc/self/mem").expect("open the memory");
    let maps = fs::read_to_string("/proc/self/maps").expect("read the maps");
    let mut spoilt = 0;
    for line in maps.lines().filter(|line| line.contains("rsrust-lane")) {
        let mut bounds = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16));
        let [start, end] = [(); 2].map(|()| bounds.next().and_then(Result::ok).expect("a range"));
        let mut noise = vec![0; (end - start).min(4 << 20) as usize];
        fastrand::fill(&mut noise);
        spoilt += memory.write_at(&noise, start).expect("write the memory");
    }
    for entry in fs::read_dir("/proc/self/fd").expect("list descriptors").flatten() {
        if fs::read_link(entry.path()).is_ok_and(|it| it.as_os_str() == "anon_inode:[eventfd]") {
            let fd: i32 = crate::parse(&entry.file_name().to_string_lossy());
            // SAFETY: an eventfd of the library's, which stays open.
            let _ = rustix::io::write(
                unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) },
                &1_u64.to_ne_bytes(),
            );
        }
    }
    println!("spoilt={spoilt}");
    thread::sleep(std::time::Duration::from_millis(200));
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
        .expect("die");
}

/// Goes on until the file `stop` appears. It makes the file `lane` or `tcp` after each round that
/// took that path alone.
fn stream(sockets: &[TcpStream]) {
    while !fs::exists("stop").expect("look for a file") {
        match round(sockets) {
            0 => fs::write("tcp", "").expect("write the path"),
            lanes if lanes == sockets.len() => fs::write("lane", "").expect("write the path"),
            _ => {}
        }
    }
}

/// Goes on until every connection has ended. What arrives before that must be right.
fn outlive(sockets: &[TcpStream]) {
    let mut open: Vec<_> = sockets.iter().collect();
    while !open.is_empty() {
        let number = u64::from(fastrand::u32(..));
        for step in [chat::say, chat::hear] {
            open.retain(|socket| step(socket, number).map_err(check_ending).is_ok());
        }
    }
}

fn check_ending(error: io::Error) {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    assert!(matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof), "{error}");
}
