//! The light loads of `scripts/bench`, for which there is no stock tool.
//!
//! `serve PORT` echoes, and so does `serve-epoll PORT`, which sleeps in epoll. `ask PORT` sends a
//! message every 10 ms, and prints the median round trip and both ends' CPU time for each, in
//! microseconds. `rest PORT` is busy and then silent. `pipe COUNT` writes to a pipe and reads from it.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::time::{ClockId, clock_gettime};

const MESSAGES: usize = 100;

fn cpu_micros() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
}

/// Returns a function that sleeps until the client has sent. Only calls through libc are seen.
#[allow(unsafe_code)]
fn epoll_on(client: &TcpStream) -> impl FnMut() -> bool + use<> {
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
    // SAFETY: the event outlives the call.
    let set = unsafe {
        let set = libc::epoll_create1(0);
        assert_eq!(libc::epoll_ctl(set, libc::EPOLL_CTL_ADD, client.as_raw_fd(), &mut event), 0);
        set
    };
    // SAFETY: there is room for the one event.
    move || unsafe { libc::epoll_wait(set, &mut event, 1, -1) == 1 }
}

/// Answers with its CPU time whenever a message asks for it.
fn serve(port: u16, uses_epoll: bool) -> io::Result<()> {
    let (mut client, _) = TcpListener::bind(("127.0.0.1", port))?.accept()?;
    let (mut message, mut wait) = ([0; 64], uses_epoll.then(|| epoll_on(&client)));
    while wait.as_mut().is_none_or(|wait| wait()) && client.read_exact(&mut message).is_ok() {
        if message[0] == 1 {
            message[..8].copy_from_slice(&cpu_micros().to_ne_bytes());
        }
        client.write_all(&message)?;
    }
    Ok(())
}

fn round_trip(server: &mut TcpStream, wants_cpu: bool) -> io::Result<f64> {
    let mut message = [u8::from(wants_cpu); 64];
    server.write_all(&message)?;
    server.read_exact(&mut message)?;
    Ok(f64::from_ne_bytes(std::array::from_fn(|index| message[index])))
}

fn warmed_up(port: u16) -> io::Result<TcpStream> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    (0..200).try_for_each(|_| round_trip(&mut server, false).map(drop))?;
    Ok(server)
}

fn ask(port: u16) -> io::Result<()> {
    let (mut server, mut trips) = (warmed_up(port)?, Vec::new());
    let before = round_trip(&mut server, true)? + cpu_micros();
    for _ in 0..MESSAGES {
        thread::sleep(Duration::from_millis(10));
        let start = Instant::now();
        round_trip(&mut server, false)?;
        trips.push(start.elapsed());
    }
    let cpu = round_trip(&mut server, true)? + cpu_micros() - before;
    trips.sort();
    println!("trip {} cpu {}", trips[MESSAGES / 2].as_secs_f64() * 1e6, cpu / MESSAGES as f64);
    Ok(())
}

fn pipe(count: u32) -> io::Result<()> {
    let ((mut reader, mut writer), mut message) = (io::pipe()?, [0; 64]);
    (0..count)
        .try_for_each(|_| writer.write_all(&message).and_then(|()| reader.read_exact(&mut message)))
}

fn main() -> io::Result<()> {
    let (mode, number) = (env::args().nth(1), env::args().nth(2));
    let number: u32 =
        number.and_then(|number| number.parse().ok()).ok_or(io::ErrorKind::InvalidInput)?;
    match mode.as_deref() {
        Some("serve") => serve(number as u16, false),
        Some("serve-epoll") => serve(number as u16, true),
        Some("ask") => ask(number as u16),
        Some("rest") => {
            warmed_up(number as u16).map(|_server| thread::sleep(Duration::from_secs(60)))
        }
        Some("pipe") => pipe(number),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}
