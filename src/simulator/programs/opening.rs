//! The first process of each side, which makes the connections.

use std::os::fd::RawFd;

use libc::MSG_DONTWAIT;
use rsrust_os::Tcp;
use rsrust_os::time::{MICROSECOND, NEVER};

use super::calls::random;
use super::task::{pause, start, start_partner};
use crate::hooks::{Libc, Preset};
use crate::kernel::{CLIENT_PORT, Nat, Pid, REDIRECTED_PORT, SERVER_PORT};
use crate::machine::{self, Detail, tell};
use crate::os::Sim;
use crate::scene::{Job, JobId, Side, scene};

/// What is sent on a connection whose port is used again. Half of it makes the server busy.
const PREDECESSORS_BYTES: [u8; 40] = [b'p'; 40];

pub fn start_side(process: Pid, side: Side, preset: Option<Preset>) {
    scene(|scene| scene.sides.insert(process, side));
    machine::spawn(process, "main", move || {
        let (libc, count) = (Libc::load(preset), scene(|scene| scene.ledgers.len()));
        let open = if side == Side::Client { connect } else { accept };
        let sockets: Vec<_> = (0..count).map(|connection| open(libc, connection)).collect();
        let jobs = sockets.into_iter().enumerate().map(|(at, fd)| add_job(process, side, at, fd));
        let jobs: Vec<_> = jobs.collect();
        for id in &jobs {
            (0..random(3)).for_each(|_| start_partner(*id));
        }
        scene(|scene| (scene.connecting -= 1, scene.note_progress(0)));
        if random(2) == 0 {
            return start(process, jobs);
        }
        for id in jobs {
            let reader = scene(|scene| {
                let reader = Job { writer: None, ..*scene.job(id) };
                scene.job(id).reads = false;
                scene.add(reader)
            });
            [id, reader].into_iter().for_each(|id| start(process, vec![id]));
        }
    });
}

fn connect(libc: Libc, connection: usize) -> RawFd {
    let (nat, reuses_port) = scene(|scene| (scene.plan.network.nat, scene.plan.reuses_port));
    let address = || scene(|scene| scene.addresses.get(connection).copied());
    let mut address = machine::wait_for(NEVER, address).expect("no deadline");
    if reuses_port && connection == 0 {
        let fd = Libc::PLAIN.socket();
        Libc::PLAIN.bind(fd, CLIENT_PORT);
        Libc::PLAIN.connect(fd, address).expect("connect");
        Libc::PLAIN.send(fd, &PREDECESSORS_BYTES, 0).expect("send");
        machine::wait_for(NEVER, || scene(|scene| scene.is_predecessor_busy.then_some(())));
        Sim::disconnect(fd);
        Libc::PLAIN.close(fd);
    } else if nat == Nat::Redirect && connection == 0 {
        address.set_port(REDIRECTED_PORT);
    }
    let fd = libc.socket();
    libc.bind(fd, CLIENT_PORT + if nat == Nat::Redirect { 0 } else { connection as u16 });
    libc.connect(fd, address).expect("connect");
    tell!(Detail::Calls, "has connected fd {fd}");
    assert!(libc.peer(fd).ok().is_none_or(|peer| peer == address), "getpeername is wrong");
    fd
}

fn accept(libc: Libc, connection: usize) -> RawFd {
    let listener = libc.socket();
    // A stock peer's listener outlives ours for a moment.
    if !scene(|scene| scene.plan.has(Preset::StockRsocket)) {
        libc.bind(listener, SERVER_PORT);
    }
    let address = libc.listen(listener);
    scene(|scene| (scene.addresses.push(address), scene.note_progress(0)));
    let has_predecessor = connection == 0 && scene(|scene| scene.plan.reuses_port);
    let predecessor = has_predecessor.then(|| libc.accept(listener));
    if let Some(fd) = predecessor {
        read_half_of_predecessor(libc, fd, 0);
        scene(|scene| (scene.is_predecessor_busy = true, scene.note_progress(0)));
    }
    let fd = libc.accept(listener);
    tell!(Detail::Calls, "has accepted fd {fd}");
    libc.close(listener);
    if let Some(fd) = predecessor {
        read_half_of_predecessor(libc, fd, MSG_DONTWAIT);
        libc.close(fd);
    }
    fd
}

fn read_half_of_predecessor(libc: Libc, fd: RawFd, flags: i32) {
    for _ in 0..PREDECESSORS_BYTES.len() / 2 {
        let mut byte = [0];
        assert_eq!((libc.recv(fd, &mut byte, flags), byte), (Ok(1), [PREDECESSORS_BYTES[0]]));
        pause(random(100) as u64 * MICROSECOND);
    }
}

fn add_job(process: Pid, side: Side, connection: usize, fd: RawFd) -> JobId {
    scene(|scene| {
        let writer = scene.ledgers[connection][side as usize].new_writer();
        scene.add(Job {
            connection,
            side,
            process,
            fd,
            reads: true,
            writer,
            is_unseen: false,
            is_reading: false,
            is_writing: false,
        })
    })
}
