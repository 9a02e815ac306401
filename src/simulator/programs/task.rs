//! A thread of a program, which does its jobs and then closes what it no longer needs.

use std::rc::Rc;

use libc::{MSG_DONTWAIT, POLLIN, POLLOUT, epoll_event, pollfd};
use rsrust_os::time::{MICROSECOND, MILLISECOND, NEVER, Nanos, SECOND};

use super::calls::{self, libc_of, random};
use super::upheavals;
use super::waiter::Waiter;
use crate::hooks::{Libc, Preset};
use crate::kernel::{Kind, Life, Pid};
use crate::machine::{self, Detail, Signal, kernel, tell, this_thread, world};
use crate::scene::{Job, JobId, scene};

/// By then the library's thread has ended, and it must hold nothing more.
const SETTLING: Nanos = 10 * SECOND;

#[derive(Clone)]
pub struct Task {
    pub jobs: Vec<JobId>,
    pub waiter: Waiter,
}

/// Runs the jobs in a new thread.
pub fn start(process: Pid, jobs: Vec<JobId>) {
    let first = scene(|scene| *scene.job(jobs[0]));
    let name = match (first.reads, first.writer.is_some()) {
        (true, true) => "talker",
        (true, false) => "reader",
        (false, true) => "writer",
        (false, false) => "bystander",
    };
    let delay = scene(|scene| scene.plan.stagger) * first.connection as Nanos;
    machine::spawn(process, name, move || {
        if delay > 0 {
            pause(delay);
        }
        Task { jobs, waiter: Waiter::random(libc_of(&first)) }.run()
    });
}

/// Starts a thread that reads or writes beside this job, if its streams allow that.
pub fn start_partner(id: JobId) {
    let partner = scene(|scene| {
        let job = *scene.job(id);
        scene.partner(&job)
    });
    if partner.has_duties() {
        start(partner.process, vec![scene(|scene| scene.add(partner))]);
    }
}

pub fn pause(span: Nanos) {
    scene(|scene| scene.note_progress(span));
    machine::sleep_until(kernel(|kernel| kernel.now()) + span);
}

fn pause_now_and_then() {
    match random(400) {
        0 => pause(70 * SECOND),
        1..8 => pause(300 * MILLISECOND),
        8..30 => pause(15 * MILLISECOND),
        30..120 => pause(200 * MICROSECOND),
        _ => {}
    }
}

impl Task {
    pub fn run(mut self) {
        while !self.jobs.is_empty() {
            self.handle_signals();
            if self.snapshot().iter().any(Job::has_duties) {
                self.work();
            } else {
                self.stand_by();
            }
            // A handler must not use a socket that is being closed or handed over.
            this_thread(|thread| thread.handler = None);
            self.drop_finished_jobs();
            if !self.jobs.is_empty() {
                upheavals::strike_now_and_then(&mut self);
            }
        }
        self.leave();
    }

    pub fn snapshot(&self) -> Vec<Job> {
        scene(|scene| self.jobs.iter().map(|id| *scene.job(*id)).collect())
    }

    fn handle_signals(&self) {
        let (task, job) = (self.clone(), self.snapshot()[0]);
        let handler = move |signal| match signal {
            Signal::Handled { .. } if job.is_unseen => {}
            Signal::Handled { .. } => [calls::interject, |_: &Job| ()][random(2)](&job),
            Signal::Cancel => {
                scene(|scene| task.jobs.iter().for_each(|id| scene.job(*id).is_reading = false));
                start(job.process, task.jobs.clone());
                task.waiter.descriptor().into_iter().for_each(|fd| libc_of(&job).close(fd));
            }
        };
        this_thread(|thread| thread.handler = Some(Rc::new(handler)));
    }

    fn stand_by(&mut self) {
        // Any use would take the lane from its owner, whom a fault should find at work.
        if scene(|scene| scene.plan.is_about_relatives) && random(4) > 0 {
            pause([MILLISECOND, 20 * MILLISECOND, 400 * MILLISECOND][random(3)]);
        }
        for _ in 0..random(6) {
            let jobs = self.snapshot();
            let job = jobs[random(jobs.len())];
            match random(4) {
                0 => calls::look(&job),
                3 => calls::check_options(&job),
                1 => pause(random(2000) as Nanos * MICROSECOND),
                _ => {
                    let mut entry = [pollfd { fd: job.fd, events: POLLIN, revents: 0 }];
                    self.waiter.wait(libc_of(&job), &mut entry, [0, MILLISECOND][random(2)]);
                    self.waiter.forget(libc_of(&job), job.fd);
                }
            }
        }
    }

    /// One turn of the event loop, or one blocking call.
    fn work(&mut self) {
        let (mut entries, mut owners) = (Vec::new(), Vec::new());
        let libc = libc_of(&self.snapshot()[0]);
        for (id, job) in self.jobs.clone().into_iter().zip(self.snapshot()) {
            let message = job.writer.and_then(|_| scene(|scene| scene.next_message(&job)));
            if job.writer.is_some() && message.is_none() {
                return calls::finish_writing(id);
            }
            let events =
                if job.reads { POLLIN } else { 0 } | if message > Some(0) { POLLOUT } else { 0 };
            if events == 0 {
                self.waiter.forget(libc, job.fd);
            } else {
                entries.push(pollfd { fd: job.fd, events, revents: 0 });
                owners.push((id, job));
            }
        }
        let blocks = matches!(self.waiter, Waiter::Blocking);
        let has_made_its_call = match (&entries[..], &owners[..]) {
            ([], _) => return self.await_turn(),
            ([pollfd { events: POLLIN, .. }], [(id, _)]) if blocks => calls::receive(*id, true),
            ([pollfd { events: POLLOUT, .. }], [(id, _)]) if blocks => {
                send_next(*id, 0) == Some(true)
            }
            _ => false,
        };
        if !has_made_its_call {
            self.wait_and_serve(libc, &mut entries, &owners);
        }
    }

    fn wait_and_serve(&mut self, libc: Libc, entries: &mut [pollfd], owners: &[(JobId, Job)]) {
        let (is_edge, span) = (
            self.waiter.is_edge_triggered(),
            [0, 0, 300 * MICROSECOND, 2 * MILLISECOND, NEVER][random(10).min(4)],
        );
        let are_due: Vec<_> = owners.iter().map(|(_, job)| calls::must_be_readable(job)).collect();
        machine::this_thread(|thread| thread.was_crowded_out = false);
        if !self.waiter.wait(libc, entries, span) {
            return;
        }
        let is_put_off = machine::this_thread(|thread| thread.was_crowded_out)
            && entries.iter().any(|entry| entry.revents != 0);
        for ((entry, &(id, job)), is_due) in entries.iter().zip(owners).zip(are_due) {
            let is_strict = !is_edge && !is_put_off && scene(|scene| scene.is_prompt(&job));
            assert!(!(is_due && is_strict) || entry.revents & POLLIN != 0, "a wait missed bytes");
            if entry.revents & POLLIN != 0 {
                if random(8) == 0 {
                    calls::look(&job);
                }
                while calls::receive(id, false) && is_edge && scene(|scene| scene.job(id).reads) {}
            }
            if entry.revents & POLLOUT != 0 {
                while let Some(has_room) = send_next(id, MSG_DONTWAIT) {
                    if !has_room || !is_edge {
                        break;
                    }
                }
                // It may stop with room left, and then no edge will come.
                if is_edge && scene(|scene| scene.next_message(&job)).is_none_or(|left| left == 0) {
                    self.waiter.forget(libc, job.fd);
                }
            }
        }
    }

    /// Only writers are left, and each must hear from its peer first.
    fn await_turn(&self) {
        let writers: Vec<_> =
            self.snapshot().into_iter().filter(|job| job.writer.is_some()).collect();
        let can_go_on = |job: &Job| {
            scene(|scene| {
                let has_reader = |other: &Job| {
                    other.reads && (other.connection, other.side) == (job.connection, job.side)
                };
                (scene.next_message(job) != Some(0), scene.jobs.values().any(has_reader))
            })
        };
        machine::wait_for(NEVER, || writers.iter().find(|job| can_go_on(job) != (false, true)));
        for (id, job) in self.jobs.iter().zip(self.snapshot()) {
            if job.writer.is_some() && can_go_on(&job) == (false, false) {
                scene(|scene| scene.job(*id).writer = None);
            }
        }
    }

    fn drop_finished_jobs(&mut self) {
        for (id, job) in self.jobs.clone().into_iter().zip(self.snapshot()) {
            if !job.has_duties() {
                self.waiter.forget(libc_of(&job), job.fd);
                self.jobs.retain(|other| *other != id);
                upheavals::release(id);
            }
        }
    }

    /// The last thread checks that the library holds nothing more, and exits.
    fn leave(self) {
        let (libc, process) = (Libc::current(), machine::current_process());
        self.waiter.descriptor().into_iter().for_each(|fd| libc.close(fd));
        let others = world(|world| {
            let is_programs = |id: &usize| world.threads[*id].name != "service";
            world.threads_of(process).into_iter().filter(is_programs).count() - 1
        });
        if others > 0 {
            return;
        }
        // A bridge serves whichever process still has its socket.
        let may_keep = scene(|scene| {
            let has_heirs = scene.plan.has(Preset::StockRsocket)
                && (0..scene.ledgers.len()).any(|it| scene.has_excuse(it));
            has_heirs || scene.confined.contains(&process)
        });
        if random(2) == 0 && !may_keep {
            upheavals::close_all_but(&[]);
            settle(libc, process);
            check_for_leaks(process);
        }
        tell!(Detail::Calls, "exits");
        libc.exit();
    }
}

/// `None` if there is nothing to send now, and otherwise whether there was room.
fn send_next(id: JobId, flags: i32) -> Option<bool> {
    let job = scene(|scene| *scene.job(id));
    job.writer?;
    pause_now_and_then();
    let left = scene(|scene| scene.next_message(&job)).filter(|left| *left > 0)?;
    Some(calls::send(id, left, flags))
}

/// A link outlives its lanes, and in shared memory only a thread that waits can close it.
fn settle(libc: Libc, process: Pid) {
    if kernel(|kernel| kernel.process(process).mappings) == 0 {
        return pause(SETTLING);
    }
    kernel(|kernel| kernel.process(process).is_out_of_memory = false);
    let (set, span) = (libc.epoll_create(), SECOND / 4);
    for _ in 0..SETTLING / span {
        scene(|scene| scene.note_progress(span));
        let _ = libc.epoll_wait(set, &mut [epoll_event { events: 0, u64: 0 }], span);
    }
    libc.close(set);
}

fn check_for_leaks(process: Pid) {
    if scene(|scene| {
        scene.held_until.get(&process).is_some_and(|until| until + SETTLING > kernel(|it| it.now()))
    }) {
        return;
    }
    // A bridge lasts until its peer has closed too, as the kernel's socket would.
    let any_is_stopped = kernel(|it| it.living().iter().any(|id| it.life(*id) == Life::Stopped));
    if scene(|it| it.plan.has(Preset::StockRsocket) && (any_is_stopped || !it.jobs.is_empty())) {
        return;
    }
    let threads = world(|world| world.threads_of(process).len() - 1);
    let held = kernel(|kernel| {
        let queue_pairs = kernel.queue_pairs_of(process).len();
        let descriptors = kernel.process(process).descriptors.clone();
        // One eventfd, which wakes epoll sets, is kept for good.
        let is_kept =
            descriptors.values().any(|it| matches!(kernel.kind(it.file), Kind::Counter(1)));
        let others = descriptors.values().filter(|it| !matches!(kernel.kind(it.file), Kind::Kept));
        let descriptors = others.count() - usize::from(is_kept);
        [threads, descriptors, kernel.process(process).mappings, queue_pairs]
    });
    assert!(
        held == [0; 4],
        "these threads, descriptors, mappings and queue pairs leaked: {held:?}"
    );
}
