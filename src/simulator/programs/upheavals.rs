//! What programs do to themselves in mid-conversation: fork, exec, pass a socket on, and the like.

use std::os::fd::RawFd;

use rsrust_os::time::{MICROSECOND, MILLISECOND, Nanos};

use super::calls::{self, libc_of, random};
use super::task::{self, Task};
use super::waiter::Waiter;
use crate::hooks::{Libc, Preset};
use crate::kernel::Pid;
use crate::machine::{self, Detail, kernel, tell, world};
use crate::scene::{Excuse, Focus, Job, JobId, Scene, Side, scene};

const LONGEST_START: Nanos = 50 * MILLISECOND;

pub fn strike_now_and_then(task: &mut Task) {
    let is_about_relatives = scene(|scene| scene.plan.is_about_relatives);
    let is_about_relays = scene(|scene| scene.plan.focus == Some(Focus::Relays));
    let is_due = match is_about_relatives || is_about_inherited_sets() || is_about_relays {
        true => world(|world| world.lane_bytes != [0; 2]) && random(3) == 0,
        false => random(12) == 0,
    };
    if !is_due || scene(|scene| scene.plan.upheavals) == 0 {
        return;
    }
    scene(|scene| scene.plan.upheavals -= 1);
    let (libc, job) = (Libc::current(), task.snapshot()[0]);
    if scene(|scene| scene.plan.has(Preset::StockRsocket)) {
        scene(|scene| scene.excuse(job.process, Excuse::BridgeEnded));
    }
    match random(25) {
        _ if is_about_inherited_sets() => fork(task, Child::TakesOver),
        0..8 if is_about_relays => fork(task, Child::TakesOver),
        8..16 if is_about_relays => fork(task, Child::RunsTrue),
        _ if is_about_relays => {
            fork(task, Child::RunsTrue);
            set_sockets_aside(task);
        }
        0..7 if is_about_relatives => fork(task, Child::Joins),
        _ if is_about_relatives => fork(task, Child::StandsBy),
        0..3 => fork(task, Child::TakesOver),
        3..6 => fork(task, Child::StandsBy),
        6 | 7 => fork(task, Child::TakesOverAfterExec),
        8 => fork(task, Child::RunsTrue),
        9 | 15 => {
            if random(3) == 0 {
                task.snapshot().iter().for_each(|job| libc.set_close_on_exec(job.fd, true));
            }
            run_true(job.side);
        }
        10 => pass(task),
        11 => use_stdio(task),
        12 => renumber(task),
        13 => {
            tell!(Detail::Calls, "changes its credentials");
            libc.change_credentials(random(2) == 0);
        }
        14 => exec_in_place(task),
        16 => calls::check_options(&job),
        17 => {
            tell!(Detail::Calls, "is told that it has too many open files");
            libc.shed();
        }
        18 => {
            tell!(Detail::Calls, "fails to exec");
            libc.fail_to_exec();
        }
        19 => {
            tell!(Detail::Calls, "sends on fd {} in a way that only the kernel can", job.fd);
            libc.pin_sends(job.fd);
        }
        20 if is_alone() => {
            tell!(Detail::Calls, "confines itself by seccomp");
            scene(|scene| {
                (scene.unsettled.insert(job.process), scene.confined.insert(job.process))
            });
            libc.confine_by_seccomp();
            scene(|scene| (scene.unsettled.remove(&job.process), scene.note_progress(0)));
        }
        22 | 23 => fork(task, Child::Joins),
        24 => task::start_partner(task.jobs[0]),
        _ => {
            let (is_nonblocking, timeout) = (random(2) == 0, (1 + random(50) as u64) * MILLISECOND);
            tell!(Detail::Calls, "sets O_NONBLOCK to {is_nonblocking}, and a time-out");
            libc.set_blocking(job.fd, is_nonblocking, timeout);
        }
    }
}

fn is_about_inherited_sets() -> bool {
    scene(|scene| scene.plan.focus == Some(Focus::InheritedSets))
}

/// Takes the sockets out of the task's set, and waits in it for a while, as for a child's end.
fn set_sockets_aside(task: &mut Task) {
    (0..random(30)).for_each(|_| machine::yield_now());
    let jobs = task.snapshot();
    jobs.iter().for_each(|job| task.waiter.forget(libc_of(job), job.fd));
    task.waiter.wait(libc_of(&jobs[0]), &mut [], MILLISECOND);
}

/// Starts a child that inherits the process's sockets, and never uses them.
pub fn run_true(side: Side) {
    let delay = random([1, 100, 1000, 3000][random(4)]) as u64 * MICROSECOND;
    scene(|scene| scene.note_progress(delay));
    run_true_after(side, move || machine::sleep_until(kernel(|kernel| kernel.now()) + delay));
}

/// As [`run_true`], with a child so slow that its numbers are out of date: it gets to its exec only
/// when the next connection is in mid-conversation.
pub fn run_true_late(side: Side) {
    let deadline = kernel(|kernel| kernel.now()) + LONGEST_START;
    let (next, sends) = scene(|scene| {
        scene.note_progress(LONGEST_START);
        let begun = scene.ledgers.iter().filter(|its| !its[side as usize].sends.is_empty());
        (begun.count(), 2 + random(8))
    });
    let has_spoken = move |scene: &mut Scene| {
        scene.ledgers.get(next).is_none_or(|its| its[side as usize].sends.len() >= sends)
    };
    run_true_after(side, move || {
        _ = machine::wait_for(deadline, || scene(has_spoken).then_some(()))
    });
}

fn run_true_after(side: Side, delay: impl FnOnce() + 'static) {
    tell!(Detail::Calls, "runs /bin/true without a fork");
    Libc::current().run_true(random(2) == 0, delay, |child| {
        scene(|scene| _ = (scene.spared.insert(child), scene.sides.insert(child, side)))
    });
}

/// As [`run_true`], by a fork.
pub fn fork_and_run_true() {
    fork(&mut Task { jobs: Vec::new(), waiter: Waiter::Poll }, Child::RunsTrue);
}

/// Ends a job, and closes its descriptor if no other job uses it.
pub fn release(id: JobId) {
    let (job, is_last) = scene(|scene| {
        let job = scene.jobs.remove(&id).expect("the job is not over");
        scene.note_progress(0);
        (job, !scene.jobs.values().any(|other| (other.process, other.fd) == (job.process, job.fd)))
    });
    if is_last {
        tell!(Detail::Calls, "closes fd {}", job.fd);
        Libc::current().close(job.fd);
        scene(|scene| scene.note_progress(0));
    }
}

/// Closes what the process has inherited and has no use for.
pub fn close_all_but(kept: &[RawFd]) {
    let process = machine::current_process();
    let all = kernel(|kernel| kernel.process(process).descriptors.clone());
    let unused = all.into_iter().filter(|(fd, it)| !it.is_ours && !kept.contains(fd));
    unused.for_each(|(fd, _)| Libc::current().close(fd));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Child {
    TakesOver,
    StandsBy,
    /// It reads and writes beside its parent, where the streams allow that.
    Joins,
    TakesOverAfterExec,
    RunsTrue,
}

/// Gives the jobs' duties to a new process, and leaves bystanders in their place.
fn hand_duties(jobs: &[JobId], forked: Pid) -> Vec<JobId> {
    scene(|scene| {
        let mut hand = |id: &JobId| {
            let job = *scene.job(*id);
            *scene.job(*id) = job.as_bystander();
            scene.sides.insert(forked, job.side);
            scene.add(Job { process: forked, ..job })
        };
        jobs.iter().map(&mut hand).collect()
    })
}

fn fork(task: &mut Task, role: Child) {
    tell!(Detail::Calls, "forks a child that {role:?}");
    let (parent, libc) = (machine::current_process(), Libc::current());
    let takes_over = matches!(role, Child::TakesOver | Child::TakesOverAfterExec);
    // The child goes on with its parent's epoll set, or both make their own.
    let inherited = Some(task.waiter.clone())
        .filter(|_| role == Child::TakesOver && (random(2) == 0 || is_about_inherited_sets()));
    if inherited.is_none() && takes_over {
        task.snapshot().iter().for_each(|job| task.waiter.forget(libc_of(job), job.fd));
    }
    let (jobs, is_set_given) = (task.jobs.clone(), inherited.is_some());
    // A lane that came after a fork that the library missed would have no defence.
    let is_seen = is_set_given || task.jobs.is_empty() || random(8) > 0 || !libc.has_only_lanes();
    if !is_seen {
        tell!(Detail::Calls, "makes that fork by a call that has no hook");
        scene(|scene| scene.excuse(parent, Excuse::UnseenFork));
    }
    libc.fork(is_seen, |child| {
        let duties = if takes_over { hand_duties(&jobs, child) } else { Vec::new() };
        let bystanders = scene(|scene| {
            scene.sides.insert(child, scene.sides[&parent]);
            scene.unsettled.insert(child);
            scene.held_until.extend(scene.held_until.get(&parent).map(|until| (child, *until)));
            if scene.confined.contains(&parent) {
                scene.confined.insert(child);
            }
            scene.was_prompt &= role != Child::TakesOverAfterExec;
            let others =
                scene.jobs_of(parent).into_iter().filter(|id| !takes_over || !jobs.contains(id));
            let others: Vec<_> = others.filter(|_| role != Child::RunsTrue).collect();
            let mut copy = |id| {
                let job = *scene.job(id);
                let job =
                    if role == Child::Joins { scene.partner(&job) } else { job.as_bystander() };
                scene.add(Job { process: child, ..job })
            };
            others.into_iter().map(&mut copy).collect()
        });
        Box::new(move || live_as_child(role, duties, bystanders, inherited))
    });
    if is_set_given
        && let Some(set) = std::mem::replace(&mut task.waiter, Waiter::Poll).descriptor()
    {
        if is_about_inherited_sets() {
            // The child may change the set's entries meanwhile.
            task::pause(random(2000) as Nanos * MICROSECOND);
        }
        libc.close(set);
    }
}

fn live_as_child(role: Child, duties: Vec<JobId>, bystanders: Vec<JobId>, waiter: Option<Waiter>) {
    let process = machine::current_process();
    if role == Child::RunsTrue {
        Libc::current().exec(false);
        return Libc::current().exit();
    }
    let mut kept: Vec<_> =
        scene(|scene| scene.jobs_of(process).iter().map(|id| scene.job(*id).fd).collect());
    kept.extend(waiter.as_ref().and_then(Waiter::descriptor));
    close_all_but(&kept);
    if role == Child::TakesOverAfterExec {
        exec_with_sockets();
    }
    scene(|scene| (scene.unsettled.remove(&process), scene.note_progress(0)));
    bystanders.into_iter().for_each(|id| task::start(process, vec![id]));
    match waiter {
        Some(waiter) => Task { jobs: duties, waiter }.run(),
        None if duties.is_empty() => {}
        None => task::start(process, duties),
    }
}

/// For a new program.
fn has_the_library() -> bool {
    random(3) > 0 && scene(|scene| scene.plan.settings != [None; 2])
}

fn exec_with_sockets() {
    tell!(Detail::Calls, "calls exec");
    let (libc, process) = (Libc::current(), machine::current_process());
    let jobs = scene(|scene| scene.jobs_of(process));
    jobs.iter().for_each(|id| libc.set_close_on_exec(scene(|scene| scene.job(*id).fd), false));
    libc.exec(has_the_library());
    scene(|scene| jobs.iter().for_each(|id| scene.job(*id).is_unseen = false));
}

/// Whether the caller is the program's only thread.
fn is_alone() -> bool {
    let process = machine::current_process();
    world(|world| {
        world
            .threads_of(process)
            .into_iter()
            .filter(|id| world.threads[*id].name != "service")
            .count()
            == 1
    })
}

fn exec_in_place(task: &mut Task) {
    let process = machine::current_process();
    if is_alone() {
        scene(|scene| (scene.unsettled.insert(process), scene.was_prompt = false));
        std::mem::replace(&mut task.waiter, Waiter::Poll)
            .descriptor()
            .into_iter()
            .for_each(|set| Libc::current().close(set));
        exec_with_sockets();
        scene(|scene| (scene.unsettled.remove(&process), scene.note_progress(0)));
    }
}

/// Over a Unix socket, to another program.
fn pass(task: &mut Task) {
    let (id, job) = (task.jobs[0], task.snapshot()[0]);
    tell!(Detail::Calls, "passes fd {} to another process", job.fd);
    task.waiter.forget(libc_of(&job), job.fd);
    scene(|scene| scene.was_prompt = false);
    Libc::current().pass(job.fd, |receiver| {
        let duties = hand_duties(&[id], receiver);
        scene(|scene| (scene.unsettled.insert(receiver), scene.job(duties[0]).is_unseen = false));
        machine::spawn(receiver, "main", move || {
            Libc::start_with_sockets(has_the_library());
            scene(|scene| scene.unsettled.remove(&receiver));
            task::start(receiver, duties);
        });
    });
}

fn use_stdio(task: &mut Task) {
    let [job] = task.snapshot()[..] else { return };
    tell!(Detail::Calls, "calls fdopen on fd {}", job.fd);
    std::mem::replace(&mut task.waiter, Waiter::Poll)
        .descriptor()
        .into_iter()
        .for_each(|set| libc_of(&job).close(set));
    scene(|scene| scene.was_prompt = false);
    Libc::current().fdopen(job.fd);
    scene(|scene| scene.job(task.jobs[0]).is_unseen = true);
}

fn renumber(task: &mut Task) {
    let job = task.snapshot()[0];
    task.waiter.forget(libc_of(&job), job.fd);
    let fd = Libc::current().dup(job.fd);
    tell!(Detail::Calls, "goes on with fd {fd}, a copy of {}", job.fd);
    let old = scene(|scene| (scene.job(task.jobs[0]).fd = fd, scene.add(job.as_bystander())).1);
    release(old);
}
