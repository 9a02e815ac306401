//! A job's sends and receives, each entered in its ledger and checked as far as it can be at once.

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL};
use rsrust_os::time::{MILLISECOND, Nanos};
use rsrust_os::{Errno, Result};
use rustix::net::Shutdown;

use crate::hooks::{Libc, Preset};
use crate::machine::{self, Detail, kernel, tell, this_thread, world};
use crate::scene::{Crowd, HANDLER, Job, JobId, WriterId, scene};

/// A lock may be held for this long.
const NO_WAIT: Nanos = 2 * MILLISECOND;
/// A known deviation: a call waits up to this long for a relative to give up an RDMA lane.
const HAND_OVER: Nanos = 1100 * MILLISECOND;
/// Relatives wait this long for a sender that is held up in mid-call, and may then split its send.
const SENDER_PATIENCE: Nanos = 25 * MILLISECOND;
/// A quarter of the smallest ring. A relative may come between the records of a longer send.
const ONE_RECORD: usize = 128;

pub fn libc_of(job: &Job) -> Libc {
    if job.is_unseen { Libc::PLAIN } else { Libc::current() }
}

pub fn random(limit: usize) -> usize {
    kernel(|kernel| kernel.rng.usize(..limit))
}

/// Fails the run if `call` sleeps although it `must_not`, and no fault held up a thread on its side.
pub fn timed<T>(must_not: bool, call: impl FnOnce() -> T) -> T {
    let (start, before) = (kernel(|kernel| kernel.now()), this_thread(|thread| thread.slept));
    let result = call();
    let slept = this_thread(|thread| thread.slept) - before;
    if must_not && slept > NO_WAIT {
        let process = machine::current_process();
        let is_excused = scene(|scene| {
            let has_relatives = scene.has_relatives(scene.sides[&process]);
            let lanes = scene.ledgers.len() as u64;
            scene.held_until.get(&process).is_some_and(|until| *until >= start)
                || scene.plan.has(Preset::Require)
                || scene.plan.network.has_rdma && has_relatives && slept < lanes * HAND_OVER
        });
        assert!(is_excused, "a non-blocking call waited for {} ms", slept / MILLISECOND);
    }
    result
}

/// Lets a cancellation strike during `call`, and only then.
pub fn cancellable<T>(call: impl FnOnce() -> T) -> T {
    let thread = world(|world| world.current());
    scene(|scene| scene.cancellable.insert(thread));
    let result = call();
    scene(|scene| scene.cancellable.remove(&thread));
    this_thread(|thread| thread.pending.take_if(|signal| *signal == machine::Signal::Cancel));
    result
}

/// Whether bytes are certain to be readable now, and to stay so.
pub fn must_be_readable(job: &Job) -> bool {
    scene(|scene| {
        let is_alone = job.reads && scene.crowd(job, job.side.other()) != Crowd::Readers;
        let (is_prompt, ledger) = (scene.is_prompt(job), scene.incoming(job));
        is_prompt && is_alone && ledger.total_accepted() > ledger.received
    })
}

/// Returns whether the connection is over.
fn is_fatal(job: &Job, errno: Errno) -> bool {
    if [Errno::AGAIN, Errno::INTR].contains(&errno) {
        return false;
    }
    scene(|scene| {
        if !scene.is_excused(job.connection, errno) {
            // Wrong bytes are the worse fault, so they are named first.
            scene.incoming(job).audit().unwrap_or_else(|wrong| panic!("{wrong}"));
            panic!("a call failed with {errno:?}, where on TCP it would not");
        }
        scene.incoming(job).was_reset |= errno != Errno::PIPE || scene.plan.has(Preset::Require);
    });
    true
}

fn send_as(job: &Job, writer: WriterId, len: usize, flags: i32) -> Result<usize> {
    let bytes = scene(|scene| scene.outgoing(job).begin_send(writer, len));
    tell!(Detail::Calls, "sends {len} bytes on fd {} with flags {flags:#x}", job.fd);
    let is_alone = scene(|scene| scene.crowd(job, job.side) != Crowd::Writers);
    let start = kernel(|kernel| kernel.now());
    let sent = timed(flags & MSG_DONTWAIT != 0, || match random(if is_alone { 12 } else { 4 }) {
        0 if flags == 0 => libc_of(job).sendfile(job.fd, bytes),
        1 if flags == 0 => libc_of(job).splice_to(job.fd, bytes),
        _ => libc_of(job).send(job.fd, bytes, flags),
    });
    tell!(Detail::Calls, "sent {sent:?}");
    scene(|scene| scene.outgoing(job).end_send(writer, sent.unwrap_or(0)));
    if flags & MSG_DONTWAIT != 0 && !is_alone && !may_be_broken(job, len, start) {
        scene(|scene| scene.outgoing(job).note_unbroken(writer, sent.unwrap_or(0)));
    }
    sent
}

/// The known deviations, for a non-blocking send that began at `start`.
fn may_be_broken(job: &Job, len: usize, start: Nanos) -> bool {
    let was_held_up = kernel(|kernel| kernel.now()) >= start + SENDER_PATIENCE;
    // A send that was asleep in the real socket when a relay began goes on beside that relay.
    was_held_up
        || scene(|scene| scene.has_had_relay() || len > ONE_RECORD && scene.has_relatives(job.side))
}

/// Returns false if the socket was full.
pub fn send(id: JobId, len: usize, flags: i32) -> bool {
    let job = scene(|scene| (scene.job(id).is_writing = true, *scene.job(id)).1);
    let sent = send_as(&job, job.writer.expect("it is a writer"), len, flags);
    let is_over = sent.is_err_and(|errno| is_fatal(&job, errno));
    scene(|scene| {
        scene.job(id).is_writing = false;
        scene.job(id).writer.take_if(|_| is_over);
        if sent.is_ok() || is_over {
            scene.note_progress(0);
        }
    });
    sent != Err(Errno::AGAIN)
}

/// What a signal handler does, if the stream allows it. A shutdown may have come first.
pub fn interject(job: &Job) {
    let may = scene(|scene| {
        scene.crowd(job, job.side) == Crowd::Writers && scene.outgoing(job).offered[HANDLER] == 0
    });
    if may && let Err(errno) = send_as(job, HANDLER, 1 + random(20), MSG_DONTWAIT) {
        let _ = errno != Errno::PIPE && is_fatal(job, errno);
    }
}

/// Returns false if the socket was empty.
pub fn receive(id: JobId, blocks: bool) -> bool {
    let job = scene(|scene| (scene.job(id).is_reading = true, *scene.job(id)).1);
    let ([in_message, in_all], is_alone, stops_early) = scene(|scene| {
        let is_alone = scene.crowd(&job, job.side.other()) != Crowd::Readers;
        let is_closer = scene.plan.conversations[job.connection].closer == Some(job.side);
        (scene.expected(&job), is_alone, is_closer)
    });
    let (room, flags) = match random(6) {
        _ if !blocks => ([4000, 4000, 1 + in_message / 2][random(3)], MSG_DONTWAIT),
        0 if is_alone && in_message > 0 => (in_message, MSG_WAITALL),
        1 => (1 + in_message / 2, 0),
        _ => (4000, 0),
    };
    let room = if in_message > 100_000 { 16 * room } else { room };
    let room = if flags == MSG_WAITALL { in_message } else { room };
    let (mut buffer, is_due) = (vec![0; room], must_be_readable(&job));
    let receipt = scene(|scene| scene.incoming(&job).begin_read(room, flags == MSG_WAITALL));
    tell!(Detail::Calls, "receives up to {room} bytes on fd {} with flags {flags:#x}", job.fd);
    let mut call = || timed(!blocks, || libc_of(&job).recv(job.fd, &mut buffer, flags));
    let got = match flags {
        0 if random(if is_alone { 12 } else { 2 }) == 0 => {
            libc_of(&job).splice_from(job.fd, &mut buffer)
        }
        0 => cancellable(call),
        _ => call(),
    };
    tell!(Detail::Calls, "received {got:?}");
    let is_over = got.map_or_else(|errno| is_fatal(&job, errno), |len| len == 0);
    scene(|scene| {
        assert!(
            !(is_due && scene.is_prompt(&job) && got == Err(Errno::AGAIN)),
            "bytes wait unseen"
        );
        let len = got.unwrap_or(0);
        scene.incoming(&job).end_read(receipt, &buffer[..len]);
        scene.incoming(&job).has_ended |= got == Ok(0);
        let has_all = stops_early && len >= in_all;
        (scene.job(id).is_reading, scene.job(id).reads) = (false, !is_over && !has_all);
        if len > 0 || is_over {
            scene.note_progress(0);
        }
    });
    if got == Ok(0) && random(8) == 0 {
        tell!(Detail::Calls, "shuts down reading on fd {}", job.fd);
        let _ = libc_of(&job).shutdown(job.fd, Shutdown::Read);
    }
    got != Err(Errno::AGAIN)
}

/// The programs never turn a linger on, so any that shows is the library's.
pub fn check_options(job: &Job) {
    let libc = libc_of(job);
    tell!(Detail::Calls, "sets and gets options on fd {}", job.fd);
    match random(4) {
        0 => libc.set_option(job.fd, libc::SOL_SOCKET, libc::SO_LINGER, [0, 0]),
        1 => libc.set_option(job.fd, libc::IPPROTO_TCP, libc::TCP_NODELAY, [1]),
        2 => libc.set_option(job.fd, libc::IPPROTO_TCP, libc::TCP_CORK, [0]),
        _ => libc.inspect(job.fd),
    }
    let lingers = libc.option(job.fd, libc::SOL_SOCKET, libc::SO_LINGER) != 0;
    // A relay sets one on the real socket, which a holder may still have.
    let is_excused = scene(|scene| {
        scene.was_struck || scene.has_excuse(job.connection) || scene.has_had_relay()
    });
    assert!(!lingers || is_excused, "the library's linger shows");
}

/// Looks at the socket without taking anything.
pub fn look(job: &Job) {
    let (libc, is_due) = (libc_of(job), must_be_readable(job));
    let seen = timed(true, || match random(2) {
        0 => libc.unread(job.fd),
        _ => libc.recv(job.fd, &mut [0; 100], MSG_PEEK | MSG_DONTWAIT),
    });
    tell!(Detail::Calls, "looks at fd {}, and sees {seen:?}", job.fd);
    let _ = seen.map_err(|errno| is_fatal(job, errno));
    let is_due = is_due && scene(|scene| scene.is_prompt(job));
    assert!(!is_due || seen.is_ok_and(|len| len > 0), "bytes wait unseen");
}

/// The last writer ends the stream, unless the conversation ends by a close.
pub fn finish_writing(id: JobId) {
    let (job, must_shut) = scene(|scene| {
        let job = *scene.job(id);
        let is_alike = |other: &&Job| (other.connection, other.side) == (job.connection, job.side);
        let writers =
            scene.jobs.values().filter(is_alike).filter(|job| job.writer.is_some()).count();
        (job, writers == 1 && scene.plan.conversations[job.connection].closer.is_none())
    });
    if must_shut {
        tell!(Detail::Calls, "shuts down fd {}", job.fd);
        let _ = libc_of(&job).shutdown(job.fd, Shutdown::Write);
    }
    scene(|scene| (scene.job(id).writer = None, scene.note_progress(0)));
}
