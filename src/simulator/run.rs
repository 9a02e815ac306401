//! One run, from its seed. Whatever it finds wrong is a panic.

use fastrand::Rng;
use rsrust_os::time::{NEVER, Nanos, SECOND};

use crate::faults::{self, Repair};
use crate::kernel::{HOSTS, Kernel, Life, Pid};
use crate::machine::{self, Detail, Pause, kernel, tell, world};
use crate::scene::{self, Fault, Focus, Plan, Side, scene};
use crate::{hooks, programs};

/// More than any run needs.
const MOST_STEPS: u64 = 25_000_000;
/// Every stop ends by this step, as programs that wait for a stopped relative may keep asking.
const LAST_STOPPED_STEP: u64 = 5_000_000;

/// What runs have done, to show that they do something.
#[derive(Default)]
pub struct Totals {
    pub steps: u64,
    pub received: u64,
    /// By shared memory, and by RDMA.
    pub lane_bytes: [u64; 2],
}

pub fn run(seed: u64, is_plain: bool, focus: Option<Focus>, totals: &mut Totals) {
    let mut rng = Rng::with_seed(seed);
    let mut plan = Plan::choose(&mut rng, focus);
    plan.settings = plan.settings.map(|settings| settings.filter(|_| !is_plain));
    machine::begin(Kernel::new(rng, plan.network), plan.patience);
    tell!(Detail::Calls, "seed {seed}: {plan:?}");
    hooks::forget_processes();
    crate::os::forget_descriptors();
    scene::begin(plan.clone());
    start(&plan);
    supervise(&plan);

    scene(|scene| {
        for (connection, ledgers) in scene.ledgers.iter().enumerate() {
            for (ledger, sender) in ledgers.iter().zip(Side::BOTH) {
                totals.received += ledger.received as u64;
                if let Err(wrong) = ledger.audit() {
                    panic!("from the {sender:?} of connection {connection}: {wrong}");
                }
            }
        }
    });
    world(|world| {
        totals.steps += world.steps;
        (0..2).for_each(|fabric| totals.lane_bytes[fabric] += world.lane_bytes[fabric]);
    });
}

fn start(plan: &Plan) {
    let hosts = [HOSTS[0], HOSTS[usize::from(!plan.is_on_one_host)]];
    for (index, side) in Side::BOTH.into_iter().enumerate() {
        let process = kernel(|kernel| kernel.start_process(hosts[index]));
        programs::start_side(process, side, plan.settings[index]);
    }
}

/// Lets the programs run to their end, with the planned faults.
fn supervise(plan: &Plan) {
    // Between hosts a dead link takes seconds to show, and so does a stopped peer.
    let is_slow = plan.network.has_rdma || plan.has(hooks::Preset::Require);
    let patience = if is_slow { 15 * SECOND } else { SECOND / 2 };
    let (mut faults, mut repairs) = (plan.faults.iter(), Vec::<(Nanos, Repair)>::new());
    let mut next_fault = |now: u64| faults.next().map(|(steps, fault)| (now + steps, *fault));
    let mut fault = next_fault(0);
    if let Some((writes, _)) = plan.watched_fault {
        machine::watch(writes);
    }
    loop {
        repairs.sort_by_key(|(time, _)| *time);
        let stalled_at = || scene(|scene| scene.last_progress) + patience;
        let next_repair = repairs.first().map_or(NEVER, |(time, _)| *time);
        let is_stop = |repair: &Repair| matches!(repair, Repair::Continue(_));
        let stop = repairs.iter().position(|(_, repair)| is_stop(repair));
        let last_step = if stop.is_some() { LAST_STOPPED_STEP } else { MOST_STEPS };
        let step = fault.map_or(last_step, |(step, _)| step);
        match machine::run(step, next_repair.min(stalled_at())) {
            Pause::End => return,
            Pause::Steps => match fault {
                Some((_, due)) => {
                    repairs.extend(inflict(plan, due, None));
                    fault = next_fault(step);
                }
                None => faults::repair(repairs.remove(stop.expect("the run never ends")).1),
            },
            Pause::Watched(writer) => {
                let (_, fault) = plan.watched_fault.expect("only it sets the watch");
                repairs.extend(inflict(plan, fault, Some(writer)));
            }
            Pause::Time if kernel(|kernel| kernel.now()) >= next_repair => {
                faults::repair(repairs.remove(0).1)
            }
            Pause::Time if kernel(|kernel| kernel.now()) >= stalled_at() => {
                check_that_nothing_is_owed();
                faults::repair(repairs.remove(stop.expect("the programs hang")).1);
            }
            Pause::Time => {}
        }
    }
}

/// Returns the fault's repairs, each with its time.
fn inflict(plan: &Plan, fault: Fault, victim: Option<Pid>) -> Vec<(Nanos, Repair)> {
    let now = kernel(|kernel| kernel.now());
    match faults::inflict(fault, victim) {
        Some((NEVER, Repair::Continue(id))) if plan.network.has_rdma => {
            vec![
                (now + 14 * SECOND, Repair::Outlast(id)),
                (now + 20 * SECOND, Repair::Continue(id)),
            ]
        }
        repair => repair.into_iter().collect(),
    }
}

/// Nothing has moved for a long time. A stopped process may be why, but not if bytes have been sent
/// and a reader that is running wants them.
fn check_that_nothing_is_owed() {
    scene(|scene| {
        let is_stopped = |id| kernel(|kernel| kernel.life(id)) == Life::Stopped;
        let living = kernel(|kernel| kernel.living());
        // It may own an RDMA lane, be a relay, or have taken the unread bytes for one.
        let may_be_in_the_way = |id| {
            scene.plan.network.has_rdma
                || !scene.sides.contains_key(&id)
                || faults::is_starting_relay(id)
        };
        if living.into_iter().any(|id| is_stopped(id) && may_be_in_the_way(id)) {
            return;
        }
        let readers: Vec<_> = scene.jobs.values().filter(|job| job.reads).copied().collect();
        // One that is stopped in mid-call may have the bytes in its hands.
        if readers.iter().any(|job| job.is_reading && is_stopped(job.process)) {
            return;
        }
        for job in readers.iter().filter(|job| !is_stopped(job.process)) {
            let ledger = scene.incoming(job);
            let owed = ledger.total_accepted().saturating_sub(ledger.received);
            let is_owed = owed >= ledger.needed.max(1) && !ledger.may_have_gaps;
            assert!(!is_owed, "a reader sleeps through {owed} bytes: {job:?}");
        }
    });
}
