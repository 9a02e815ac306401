//! The first process of each side, which makes the connections.

use std::os::fd::RawFd;

use rsrust_os::time::NEVER;

use super::calls::random;
use super::task::{start, start_partner};
use crate::hooks::{Libc, Preset};
use crate::kernel::Pid;
use crate::machine::{self, Detail, tell};
use crate::scene::{Job, JobId, Side, scene};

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
    let address = || scene(|scene| scene.addresses.get(connection).copied());
    let (address, fd) = (machine::wait_for(NEVER, address).expect("no deadline"), libc.socket());
    libc.connect(fd, address).expect("connect");
    tell!(Detail::Calls, "has connected fd {fd}");
    assert!(libc.peer(fd).ok().is_none_or(|peer| peer == address), "getpeername is wrong");
    fd
}

fn accept(libc: Libc, _: usize) -> RawFd {
    let listener = libc.socket();
    let address = libc.listen(listener);
    scene(|scene| (scene.addresses.push(address), scene.note_progress(0)));
    let fd = libc.accept(listener);
    tell!(Detail::Calls, "has accepted fd {fd}");
    libc.close(listener);
    fd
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
