//! Explores every order of events in the switch between TCP and RDMA, with stateright.

mod end;
mod world;

use stateright::{Checker, Model, Property};

use end::{End, Ending, Life};
use world::Step::{
    Admit, Beat, Close, Crash, GiveUp, Notify, Retire, Shutdown, Stall, Start, Unguard, Write,
};
use world::{MACHINERY, Step, World};

type Condition = fn(&Scenario, &World) -> bool;

/// What one end may do, at any moment, besides running its machinery.
#[derive(Clone, Copy)]
struct Part {
    bytes: u8,
    segments: u8,
    steps: &'static [Step],
}

const fn writer(bytes: u8, segments: u8, steps: &'static [Step]) -> Part {
    Part { bytes, segments, steps }
}

const fn reader(steps: &'static [Step]) -> Part {
    writer(0, 0, steps)
}

struct Scenario {
    parts: [Part; 2],
    /// Must be reached, or the search proved too little.
    witness: Condition,
}

fn each_direction(world: &World, holds: impl Fn(&End, &End, Option<Ending>) -> bool) -> bool {
    (0..2).all(|side| holds(&world.ends[side], &world.ends[1 - side], world.pipes[side].ending))
}

fn has_everything(writer: &End, reader: &End) -> bool {
    reader.stream.len() == usize::from(writer.accepted)
}

fn prefixes_are_correct(_: &Scenario, world: &World) -> bool {
    each_direction(world, |writer, reader, _| {
        reader.stream.iter().copied().eq((0..writer.accepted).take(reader.stream.len()))
    })
}

fn clean_ends_are_complete(_: &Scenario, world: &World) -> bool {
    each_direction(world, |writer, reader, _| {
        reader.saw != Some(Ending::Fin) || has_everything(writer, reader)
    })
}

fn nobody_waits_for_ever(_: &Scenario, world: &World) -> bool {
    let served = each_direction(world, |writer, reader, ending| match writer.life {
        _ if reader.life != Life::Open => true,
        Life::Crashed => reader.saw.is_some(),
        _ => has_everything(writer, reader) && reader.saw == ending,
    });
    served && !world.ends.iter().any(End::is_waiting) || !world.is_at_rest()
}

impl Model for Scenario {
    type State = World;
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<World> {
        vec![World::default()]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Self::Action>) {
        for (side, (part, end)) in self.parts.iter().zip(&world.ends).enumerate() {
            let budgeted =
                [(Write, end.accepted < part.bytes), (Start, end.segments < part.segments)];
            let steps = (budgeted.into_iter().filter_map(|(step, left)| left.then_some(step)))
                .chain(part.steps.iter().copied())
                .chain(MACHINERY);
            actions.extend(steps.filter(|step| world.allows(side, *step)).map(|step| (side, step)));
        }
    }

    fn next_state(&self, world: &World, (side, step): Self::Action) -> Option<World> {
        world.after(side, step)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("honest ends never look corrupt", |_, world: &World| !world.corrupt),
            Property::always("readers have a correct prefix", prefixes_are_correct),
            Property::always("a clean end of file follows every byte", clean_ends_are_complete),
            Property::always("at rest, everything has arrived", nobody_waits_for_ever),
            Property::sometimes("the witness", self.witness),
        ]
    }
}

fn check(parts: [Part; 2], witness: Condition) {
    let checker = Scenario { parts, witness }.checker().spawn_bfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn stalls_to_tcp_and_back_while_the_link_may_break() {
    check(
        [writer(3, 2, &[Stall, Shutdown, GiveUp, Notify]), reader(&[Admit, GiveUp])],
        |_, world| {
            let [writer, reader] = &world.ends;
            writer.segments == 2 && reader.dropped_repeats && reader.saw == Some(Ending::Fin)
        },
    );
}

#[test]
fn a_heartbeat_crosses_while_the_link_may_break() {
    check(
        [writer(3, 2, &[Beat, GiveUp, Notify, Unguard, Crash]), reader(&[Admit, GiveUp])],
        |_, world| {
            let [writer, reader] = &world.ends;
            writer.beats == 1 && reader.dropped_repeats && reader.stream.len() == 3
        },
    );
}

#[test]
fn either_end_crashes_at_any_step() {
    let writer = writer(2, 1, &[Stall, Close, GiveUp, Notify, Unguard, Crash]);
    check([writer, reader(&[Admit, GiveUp, Crash])], |_, world| {
        let [writer, reader] = &world.ends;
        reader.saw == Some(Ending::Reset) && !has_everything(writer, reader)
    });
}

#[test]
fn resume_records_cross() {
    check([writer(1, 1, &[Admit, GiveUp]); 2], |_, world| {
        world.ends.iter().all(|end| end.dropped_repeats)
    });
}

#[test]
fn retirements_cross() {
    check([writer(1, 1, &[Admit, Retire]); 2], |_, world| {
        world.ends.iter().all(|end| end.guarded && end.stopped && end.stream.len() == 1)
    });
}

#[test]
fn the_link_breaks_during_retirement() {
    check([writer(2, 1, &[Retire, GiveUp]), reader(&[Admit, Retire, GiveUp])], |_, world| {
        world.ends[1].dropped_repeats
    });
}

#[test]
fn farewells_cross() {
    check([writer(1, 1, &[Admit, Close]); 2], |_, world| {
        world.ends.iter().all(|end| end.guarded && end.life == Life::Closing)
    });
}

#[test]
#[ignore = "slow"]
fn everything_at_once() {
    let steps = &[Admit, Stall, Retire, Close, GiveUp, Notify, Unguard, Crash];
    check([writer(1, 1, steps); 2], |_, world| world.ends.iter().all(|end| end.dropped_repeats));
}
