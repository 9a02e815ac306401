//! Everything about a run that is chosen before it starts.

use std::ops::Range;

use fastrand::Rng;
use rsrust_os::time::{MICROSECOND, MILLISECOND, Nanos};

use crate::hooks::Preset;
use crate::kernel::{Nat, Network};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Server];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

/// Which end of a stream may have several jobs at once, or one that is killed in mid-call. With
/// both, it could not be told afterwards whether the bytes were right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crowd {
    Neither,
    Writers,
    Readers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    Stop,
    /// A thread gets no core for a while.
    Stall,
    Signal,
    Cancel,
    ShortMemory,
    NoDescriptors,
    /// `rsrust off`, and later `rsrust on`.
    SwitchOff,
    CutLink,
}

#[derive(Clone, Debug)]
pub struct Conversation {
    /// Where each message ends, by the side that sends it.
    pub messages: [Vec<usize>; 2],
    pub crowds: [Crowd; 2],
    /// Each message waits for the one before it, so nothing else would wake a reader that missed one.
    pub takes_turns: bool,
    /// This side closes when it has all it expects. Otherwise both shut down, and read to the end.
    pub closer: Option<Side>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub is_on_one_host: bool,
    pub network: Network,
    /// A thread gives way at one step in this many.
    pub patience: u32,
    /// For each side. `None` is a program without the library.
    pub settings: [Option<Preset>; 2],
    pub conversations: Vec<Conversation>,
    /// The first connection has the addresses of one that was reset, and whose server still reads.
    pub reuses_port: bool,
    /// The connections come one after another, while this many threads of each side start programs.
    pub storm: Option<[u32; 2]>,
    /// A connection's threads begin this much after the last one's, so that they find a link in use.
    pub stagger: Nanos,
    /// How many forks, execs and the like the programs may make.
    pub upheavals: u32,
    /// Those are forks, once a lane is in use, whose children keep the sockets, and every stream has a crowd.
    pub is_about_relatives: bool,
    /// Each comes this many steps after the one before.
    pub faults: Vec<(u64, Fault)>,
    /// It strikes the writer, after this many writes to what relatives share. Their protocols are
    /// half done for only a step or two, which the other faults would hardly ever hit.
    pub watched_fault: Option<(u32, Fault)>,
    pub focus: Option<Focus>,
}

/// Narrows the seeds' choices to one subject, whose races are too rare among all the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Focus {
    /// Level-triggered epoll sets, with several connections
    Sets,
    /// Such sets, and full rings, in programs whose children take them over
    InheritedSets,
    /// Such sets, in programs that start others while lane bytes are unread
    Relays,
    /// Relatives that send on one socket, of which one is stopped or killed in mid-send
    Senders,
}

impl Focus {
    pub fn is_about_sets(self) -> bool {
        self != Self::Senders
    }
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Conversation {
    /// One message that is long enough for the library to pace it.
    fn bulk(rng: &mut Rng) -> Self {
        let mut messages = [vec![rng.usize(600_000..1_000_000)], vec![1]];
        rng.shuffle(&mut messages);
        Self { messages, crowds: [Crowd::Neither; 2], takes_turns: false, closer: None }
    }

    fn random(rng: &mut Rng, counts: Range<usize>, is_crowded: bool) -> Self {
        let (count, largest) = (rng.usize(counts), one_of(rng, &[3, 60, 700, 3000]));
        let mut messages = || {
            let sizes = (0..count).map(|_| rng.usize(1..=largest));
            sizes.scan(0, |end, size| (*end += size, Some(*end)).1).collect()
        };
        let messages = [messages(), messages()];
        if is_crowded || rng.u8(..3) == 0 {
            let crowds = [(); 2].map(|()| one_of(rng, &[Crowd::Writers, Crowd::Readers]));
            return Self { messages, crowds, takes_turns: false, closer: None };
        }
        let closer = one_of(rng, &[None, Some(Side::Client), Some(Side::Server)]);
        Self { messages, crowds: [Crowd::Neither; 2], takes_turns: rng.u8(..3) > 0, closer }
    }
}

impl Plan {
    pub fn choose(rng: &mut Rng, focus: Option<Focus>) -> Self {
        loop {
            let plan = Self::random(rng);
            let fits = match focus {
                None => true,
                Some(_) if !plan.is_on_one_host => false,
                Some(Focus::Sets) => plan.patience <= 8 && plan.conversations.len() > 1,
                Some(Focus::InheritedSets) => {
                    let has_full_rings = plan.settings == [Some(Preset::TinyRings); 2];
                    has_full_rings && plan.upheavals > 0 && plan.patience >= 40
                }
                Some(Focus::Relays) => plan.upheavals > 0 && plan.patience <= 40,
                Some(Focus::Senders) => {
                    let has_writers = |it: &Conversation| it.crowds == [Crowd::Writers; 2];
                    plan.is_about_relatives && plan.conversations.iter().all(has_writers)
                }
            };
            if fits {
                return Self { focus, ..plan };
            }
        }
    }

    fn random(rng: &mut Rng) -> Self {
        use Fault::*;
        let is_on_one_host = rng.u8(..5) < 3;
        let delay = match is_on_one_host {
            true => one_of(rng, &[0, 0, 0, 30 * MICROSECOND]),
            false => one_of(rng, &[MICROSECOND, 10 * MICROSECOND, MILLISECOND / 5]),
        };
        let has_folder = !is_on_one_host && rng.u8(..5) == 0;
        let has_rdma = !is_on_one_host && rng.u8(..40) >= if has_folder { 25 } else { 1 };
        let buffer = one_of(rng, &[200, 2000, 20_000]);
        let kinds = [
            Kill,
            Kill,
            Stop,
            Stop,
            Stall,
            Signal,
            Cancel,
            ShortMemory,
            NoDescriptors,
            SwitchOff,
            CutLink,
        ];
        let fault = |rng: &mut Rng| {
            let steps = one_of(rng, &[40, 400, 1500]);
            (rng.u64(1..steps), one_of(rng, &kinds[..kinds.len() - usize::from(!has_rdma)]))
        };
        let nat = match rng.u8(..10) {
            0..5 => Nat::None,
            5..8 => Nat::Tracked,
            8 => Nat::Swap,
            _ => Nat::Redirect,
        };
        let has_twins = matches!(nat, Nat::Swap | Nat::Redirect);
        let (has_defaults, is_storm) = (rng.u8(..20) < 7, !has_twins && rng.u8(..20) == 0);
        let is_about_relatives = !has_defaults && !is_storm && rng.u8(..7) == 0;
        let is_about_links = !has_twins && !is_about_relatives && rng.u8(..10) == 0;
        let conversations = match rng.u8(..40) {
            _ if has_twins => 2,
            _ if is_about_links => rng.usize(5..12),
            _ if is_storm => rng.usize(2..5),
            0 => rng.usize(3..9),
            1..10 => 2,
            _ => 1,
        };
        // By default a connection needs sixteen calls before it tries for a lane.
        let counts = match () {
            () if is_about_relatives => 12..30,
            () if has_defaults && !is_storm => 8..18,
            () => 3..11,
        };
        let faults = rng.usize(..if is_about_relatives { 2 } else { 5 });
        let mut plan = Self {
            is_on_one_host,
            network: Network {
                buffer,
                delay,
                has_rdma,
                has_front_end: rng.u8(..4) == 0,
                has_folder,
                nat,
                saves_syns: rng.u8(..8) > 0,
                has_equal_sequence_numbers: has_folder && !has_rdma && rng.bool(),
                loops_packets: rng.u8(..30) > 0,
                timestamps_cover_ports: rng.bool(),
                has_one_user: rng.bool(),
            },
            reuses_port: !has_twins && rng.u8(..10) == 0,
            patience: one_of(rng, &[2, 8, 40, 200]),
            settings: [(); 2].map(|()| match () {
                () if has_defaults => Some(Preset::Defaults),
                () if is_about_links && rng.bool() => Some(Preset::SmallLinks),
                () => preset(rng),
            }),
            storm: is_storm.then(|| [rng.u32(1..3), rng.u32(..3)]),
            stagger: one_of(rng, &[0, MICROSECOND * 50, MILLISECOND, 30 * MILLISECOND])
                * Nanos::from(is_about_links),
            conversations: (0..conversations)
                .map(|_| Conversation::random(rng, counts.clone(), is_about_relatives))
                .collect(),
            upheavals: rng.u32(if is_about_relatives { 2..5 } else { 0..5 }),
            is_about_relatives,
            faults: (0..faults).map(|_| fault(rng)).collect(),
            watched_fault: (is_about_relatives || !is_storm && rng.u8(..4) == 0).then(|| {
                let writes = one_of(rng, &[15, 40, 120]);
                (rng.u32(1..writes), one_of(rng, &[Kill, Stop]))
            }),
            focus: None,
        };
        match rng.u16(..600) {
            _ if is_storm => {
                (plan.upheavals, plan.reuses_port) = (0, false);
                plan.faults.retain(|(_, fault)| {
                    matches!(fault, Stop | Stall | Signal | SwitchOff | CutLink)
                });
            }
            0 => {
                (plan.settings, plan.network.buffer) = ([Some(Preset::Defaults); 2], 280_000);
                plan.conversations = vec![Conversation::bulk(rng)];
            }
            1..60 if has_rdma && !has_defaults => {
                plan.settings = [Some(Preset::StockRsocket); 2];
                // There is no TCP connection to translate, or to go on with.
                plan.network.nat = Nat::None;
                plan.faults.retain(|(_, fault)| *fault != CutLink);
            }
            _ => {}
        }
        plan.reuses_port &= !plan.has(Preset::Require) && !plan.has(Preset::StockRsocket);
        plan
    }

    pub fn has(&self, preset: Preset) -> bool {
        self.settings.contains(&Some(preset))
    }
}

fn preset(rng: &mut Rng) -> Option<Preset> {
    use Preset::*;
    match rng.u8(..120) {
        0 | 1 => None,
        2 | 3 => Some(TightBudget),
        4 | 5 => Some(Require),
        _ => Some(one_of(rng, &[TinyRings, SmallRings, LargeRings, Auto])),
    }
}
