//! What is done to the programs from outside, between any two steps.

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::Word;
use rsrust_lane::segment::{Flag, Part, Shape, offset_of};
use rsrust_os::time::{MILLISECOND, NEVER, Nanos, SECOND};
use rsrust_settings::Switch;

use crate::hooks::Preset;
use crate::kernel::{Life, Pid};
use crate::machine::{Detail, Signal, kernel, tell, world};
use crate::programs;
use crate::scene::{Crowd, Excuse, Fault, Job, Scene, scene};

/// What ends a fault.
#[derive(Clone, Copy, Debug)]
pub enum Repair {
    Continue(Pid),
    /// A stop has lasted for so long that relatives give up on an RDMA lane. It ends a little later.
    Outlast(Pid),
    Replenish(Pid),
    SwitchOn(Pid),
    MendLink,
}

fn one_of<T: Copy>(choices: &[T]) -> Option<T> {
    kernel(|kernel| kernel.rng.choice(choices).copied())
}

/// On the `victim`, or else on any process. Returns how and when it ends. [`NEVER`] means once nothing
/// else can happen.
pub fn inflict(fault: Fault, victim: Option<Pid>) -> Option<(Nanos, Repair)> {
    let (now, running) = kernel(|kernel| {
        (
            kernel.now(),
            kernel
                .living()
                .into_iter()
                .filter(|id| kernel.life(*id) == Life::Running && victim.is_none_or(|it| it == *id))
                .collect::<Vec<_>>(),
        )
    });
    let process = one_of(&running).filter(|id| !scene(|scene| scene.spared.contains(id)))?;
    let spans = [MILLISECOND, 10 * MILLISECOND, 40 * MILLISECOND, SECOND, NEVER];
    let until = now.saturating_add(one_of(&spans)?);
    match fault {
        Fault::Kill if scene(|scene| scene.connecting) > 0 => {}
        Fault::Kill => kill(process),
        Fault::Stop => {
            stop(process);
            return Some((until, Repair::Continue(process)));
        }
        Fault::Stall => {
            let (thread, until) = (
                one_of(&world(|world| world.threads_of(process)))?,
                until.min(now + 40 * MILLISECOND),
            );
            tell!(
                Detail::Calls,
                "thread #{thread} gets no core for {} ms",
                (until - now) / MILLISECOND
            );
            world(|world| world.threads[thread].stalled_until = until);
            // Its relatives must wait for a lock that it holds.
            let living = kernel(|kernel| kernel.living());
            scene(|scene| living.iter().for_each(|id| hold(scene, *id, until)));
        }
        Fault::Signal => {
            let threads = world(|world| {
                (0..world.threads.len())
                    .filter(|id| world.threads[*id].handler.is_some())
                    .collect::<Vec<_>>()
            });
            send(one_of(&threads)?, Signal::Handled { restarts: one_of(&[true, false])? });
        }
        Fault::Cancel => {
            send(one_of(&scene(|scene| Vec::from_iter(scene.cancellable.clone())))?, Signal::Cancel)
        }
        // A stock client would be left to wait for a server that never accepts.
        Fault::ShortMemory | Fault::NoDescriptors
            if scene(|scene| scene.connecting > 0 && scene.plan.has(Preset::StockRsocket)) => {}
        Fault::ShortMemory | Fault::NoDescriptors => {
            tell!(Detail::Calls, "process {process} has {fault:?}");
            scene(|scene| (scene.excuse(process, Excuse::Shortage), scene.short.insert(process)));
            kernel(|kernel| match fault {
                Fault::ShortMemory => kernel.process(process).is_out_of_memory = true,
                _ => kernel.process(process).is_out_of_descriptors = true,
            });
            return Some((until, Repair::Replenish(process)));
        }
        Fault::SwitchOff => {
            switch_off(process);
            return Some((until, Repair::SwitchOn(process)));
        }
        Fault::CutLink => {
            tell!(Detail::Calls, "the RDMA link is cut");
            kernel(|kernel| kernel.is_link_cut = true);
            return Some((until, Repair::MendLink));
        }
    }
    None
}

pub fn is_starting_relay(process: Pid) -> bool {
    world(|world| world.threads_of(process).iter().any(|id| world.threads[*id].is_starting_relay))
}

pub fn repair(repair: Repair) {
    tell!(Detail::Calls, "{repair:?}");
    let now = kernel(|kernel| kernel.now());
    match repair {
        Repair::Continue(process) if kernel(|kernel| kernel.life(process)) == Life::Stopped => {
            kernel(|kernel| kernel.set_life(process, Life::Running));
            scene(|scene| hold(scene, process, now));
        }
        Repair::Outlast(process) if kernel(|kernel| kernel.life(process)) == Life::Stopped => {
            scene(|scene| scene.excuse(process, Excuse::KeeperStopped));
        }
        Repair::Continue(_) | Repair::Outlast(_) => {}
        Repair::Replenish(process) => kernel(|kernel| {
            let process = kernel.process(process);
            (process.is_out_of_memory, process.is_out_of_descriptors) = (false, false);
        }),
        Repair::SwitchOn(process) => kernel(|kernel| kernel.process(process).lock_limit = u64::MAX),
        Repair::MendLink => kernel(|kernel| kernel.is_link_cut = false),
    }
    scene(|scene| scene.note_progress(0));
}

/// As the command does, it also closes the gates in the files that the process keeps open. Any of
/// those steps may be the last before the command is killed.
fn switch_off(process: Pid) {
    tell!(Detail::Calls, "process {process} is switched off");
    kernel(|kernel| {
        kernel.process(process).lock_limit = Switch::OFF.to_limit();
        for descriptor in kernel.process(process).descriptors.clone().into_values() {
            let mut rng = kernel.rng.fork();
            let Some(memory) = kernel.memory_if_any(descriptor.file) else { continue };
            let word = |memory: &[u8], at| {
                u64::from_ne_bytes(*memory[at..].first_chunk().expect("a word"))
            };
            let header = Shape::single(0).part(Part::Header).start + Flag::Shape as usize;
            let shape = (memory.len() >= header + 8).then(|| word(memory, header));
            let Some(Ok(shape)) = shape.map(|it| Shape::decode(it, memory.len())) else { continue };
            let rings = (0..shape.rows.min(32)).flat_map(|row| [(row, false), (row, true)]);
            for (row, to_server) in rings.filter(|_| rng.u8(..8) > 0) {
                let words = shape.ring(row, to_server).words.start;
                let [gate, mark] = [Word::Gate, Word::SwitchedOff].map(|it| words + offset_of(it));
                // A row that has never been used is on no board.
                if word(memory, words + offset_of(Word::Version)) != 0 {
                    let closed = word(memory, gate) | Gate::CLOSED;
                    memory[mark] = 1;
                    memory[gate..][..8].copy_from_slice(&closed.to_ne_bytes());
                }
            }
        }
        kernel.note_change();
    });
}

fn hold(scene: &mut Scene, process: Pid, until: Nanos) {
    let held = scene.held_until.entry(process).or_default();
    *held = until.max(*held);
}

fn send(thread: usize, signal: Signal) {
    tell!(Detail::Calls, "thread #{thread} gets {signal:?}");
    world(|world| {
        world.threads[thread].pending.get_or_insert(signal);
        world.kernel.note_change();
    });
}

/// A job of another process that holds the same end, and can be given a thread.
fn relative_of(scene: &Scene, job: &Job) -> Option<Job> {
    let can_help = |other: &&Job| {
        (other.connection, other.side) == (job.connection, job.side)
            && other.process != job.process
            && !scene.unsettled.contains(&other.process)
            && kernel(|kernel| kernel.life(other.process)) == Life::Running
    };
    scene.jobs.values().find(can_help).map(|other| other.as_bystander())
}

fn assign(job: Job) {
    tell!(Detail::Calls, "takes over: {job:?}");
    programs::start(job.process, vec![scene(|scene| scene.add(job))]);
}

/// Relatives take its duties too, where a stream allows that.
fn stop(process: Pid) {
    tell!(Detail::Calls, "process {process} is stopped");
    scene(|scene| (scene.was_prompt, scene.was_struck) = (false, true));
    kernel(|kernel| kernel.set_life(process, Life::Stopped));
    for id in scene(|scene| scene.jobs_of(process)) {
        let stand_in = scene(|scene| {
            let job = *scene.job(id);
            let relative = relative_of(scene, &job)?;
            let Job { reads, writer, .. } = scene.partner(&job);
            Some(Job { reads, writer, ..relative }).filter(Job::has_duties)
        });
        stand_in.into_iter().for_each(assign);
    }
}

/// Whether a relative can go on where this job is cut short.
fn has_successor(scene: &mut Scene, job: &Job) -> bool {
    let can_read = !job.is_reading || scene.crowd(job, job.side.other()) == Crowd::Readers;
    let can_write = !job.is_writing
        || scene.crowd(job, job.side) == Crowd::Writers && scene.outgoing(job).has_names_left();
    !job.has_duties() || can_read && can_write && relative_of(scene, job).is_some()
}

/// If its duties cannot go to relatives, the whole side dies with it.
fn kill(process: Pid) {
    let (jobs, side, is_survivable) = scene(|scene| {
        let jobs: Vec<_> = scene.jobs_of(process).iter().map(|id| *scene.job(*id)).collect();
        let is_survivable = jobs.iter().all(|job| has_successor(scene, job));
        (jobs, scene.sides.get(&process).copied(), is_survivable)
    });
    let victims = scene(|scene| {
        (scene.was_prompt, scene.was_struck) = (false, true);
        let sides = scene.sides.iter().filter(|(_, its)| Some(**its) == side && !is_survivable);
        let victims: Vec<_> = sides.map(|(id, _)| *id).chain([process]).collect();
        for victim in &victims {
            if side.is_none() || scene.plan.network.has_rdma || is_starting_relay(*victim) {
                scene.excuse(*victim, Excuse::KeeperKilled);
            } else if !is_survivable {
                scene.excuse(*victim, Excuse::PeerKilled);
            }
        }
        let is_cut_short = |job: &&Job| job.is_reading && victims.contains(&job.process);
        for job in Vec::from_iter(scene.jobs.values().filter(is_cut_short).copied()) {
            scene.incoming(&job).may_have_gaps = true;
        }
        scene.jobs.retain(|_, job| !victims.contains(&job.process));
        victims
    });
    tell!(Detail::Calls, "killed: processes {victims:?}");
    victims.into_iter().for_each(|victim| kernel(|kernel| kernel.end_process(victim)));
    for job in jobs {
        let successor = scene(|scene| {
            // It may have taken a reset with it.
            scene.incoming(&job).was_reset |= scene.has_excuse(job.connection);
            let relative = relative_of(scene, &job).filter(|_| job.has_duties())?;
            let writer =
                if job.is_writing { scene.outgoing(&job).new_writer() } else { job.writer };
            Some(Job { reads: job.reads, writer, ..relative })
        });
        successor.into_iter().for_each(assign);
    }
    scene(|scene| scene.note_progress(0));
}
