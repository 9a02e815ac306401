//! The first process of each side, which makes the connections.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::rc::Rc;

use libc::MSG_DONTWAIT;
use rsrust_os::Tcp;
use rsrust_os::time::{MICROSECOND, NEVER};

use super::calls::random;
use super::task::{Task, pause, start, start_partner};
use super::upheavals;
use super::waiter::Waiter;
use crate::hooks::{Libc, Preset};
use crate::kernel::{CLIENT_PORT, Nat, Pid, REDIRECTED_PORT, SERVER_PORT};
use crate::machine::{self, Detail, kernel, tell};
use crate::os::Sim;
use crate::scene::{Excuse, Job, JobId, Side, scene};

/// What is sent on a connection whose port is used again. Half of it makes the server busy.
const PREDECESSORS_BYTES: [u8; 40] = [b'p'; 40];

pub fn start_side(process: Pid, side: Side, preset: Option<Preset>) {
    scene(|scene| scene.sides.insert(process, side));
    machine::spawn(process, "main", move || {
        let (libc, count) = (Libc::load(preset), scene(|scene| scene.ledgers.len()));
        let open = if side == Side::Client { connect } else { accept };
        if let Some(spawners) = scene(|scene| scene.plan.storm) {
            return converse_in_turn(side, spawners[side as usize], |connection| {
                open(libc, connection)
            });
        }
        let sockets: Vec<_> = (0..count).map(|connection| open(libc, connection)).collect();
        let jobs = sockets.into_iter().enumerate().map(|(at, fd)| add_job(process, side, at, fd));
        let jobs: Vec<_> = jobs.collect();
        for id in jobs.iter().filter(|_| scene(|scene| !scene.plan.is_about_relatives)) {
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

/// Each connection takes the last one's number, while other threads keep starting programs.
fn converse_in_turn(side: Side, spawners: u32, open: impl Fn(usize) -> RawFd) {
    let (process, is_over) = (machine::current_process(), Rc::new(Cell::new(false)));
    let leave = || Task { jobs: Vec::new(), waiter: Waiter::Poll }.run();
    for is_over in std::iter::repeat_n(Rc::clone(&is_over), spawners as usize) {
        machine::spawn(process, "spawner", move || {
            for _ in (0..12).take_while(|_| !is_over.get()) {
                match random(4) {
                    0 => upheavals::fork_and_run_true(),
                    1 => upheavals::run_true(side),
                    _ => upheavals::run_true_late(side),
                }
                pause(random(300) as u64 * MICROSECOND);
            }
            leave();
        });
    }
    for connection in 0..scene(|scene| scene.ledgers.len()) {
        let job = add_job(process, side, connection, open(connection));
        start(process, vec![job]);
        machine::wait_for(NEVER, || scene(|scene| scene.jobs_of(process).is_empty()).then_some(()));
    }
    is_over.set(true);
    scene(|scene| scene.connecting -= 1);
    leave();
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
    // A stock peer's listener outlives ours for a moment, and so does a child's copy.
    if !scene(|scene| scene.plan.has(Preset::StockRsocket) || scene.plan.storm.is_some()) {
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
    let (file, is_short) = kernel(|kernel| {
        let own = kernel.process(process);
        let is_short = own.is_out_of_memory || own.is_out_of_descriptors;
        (kernel.file(process, fd).expect("it is open"), is_short)
    });
    scene(|scene| {
        scene.sockets.insert(file.0, connection);
        if is_short {
            scene.excuse(process, Excuse::Shortage);
        }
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
