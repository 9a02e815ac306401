//! The end that outlives its peers, and checks that each one's fate looks as it would on TCP.

use std::collections::BTreeMap;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::chat;
use crate::endpoint::{Endpoint, wait_for};
use crate::transfer::{Pace, Progress, Transfer};

const SOCKET_TIMEOUT: Option<Duration> = Some(Duration::from_millis(40));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Kill,
    StopThenKill,
    StopThenContinue,
}

/// One round, which both ends derive from its seed.
#[derive(Debug)]
pub struct Plan {
    /// Otherwise the fault may come before the lane or during its set-up.
    pub on_lane: bool,
    pub victim: Pace,
    survivor: Pace,
    delay: Duration,
    fault: Fault,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        use {Fault::*, Pace::*};
        let mut rng = Rng::with_seed(seed);
        let delay_bits = rng.u32(8..18);
        Self {
            on_lane: rng.u8(..4) > 0,
            victim: [Silent, Bursts, Bursts, Flood, Flood][rng.usize(..5)],
            survivor: [Silent, Silent, Bursts, Flood][rng.usize(..4)],
            delay: Duration::from_micros(rng.u64(..1 << delay_bits)),
            fault: [Kill, Kill, StopThenKill, StopThenContinue][rng.usize(..4)],
        }
    }
}

struct Survivor {
    warden: BufReader<TcpStream>,
    figures: BTreeMap<&'static str, u64>,
}

pub fn run(mut endpoint: Endpoint, control: Endpoint, seeds: Range<u64>) {
    let mut survivor =
        Survivor { warden: BufReader::new(control.open_once()), figures: BTreeMap::new() };
    for seed in seeds {
        let plan = Plan::new(seed);
        eprintln!("seed {seed}: {plan:?}");
        survivor.order(&seed.to_string());
        survivor.outlive(endpoint.open().expect("open a connection"), &plan, seed);
    }
    for (name, figure) in survivor.figures {
        println!("{name}={figure}");
    }
}

impl Survivor {
    fn outlive(&mut self, socket: TcpStream, plan: &Plan, seed: u64) {
        chat::exchange(&socket, 0).expect("a first message");
        if plan.on_lane {
            chat::reach_lane(&socket);
        }
        // A time-out would hide a lost wake-up, so a plain kill meets none.
        if plan.fault != Fault::Kill {
            socket.set_read_timeout(SOCKET_TIMEOUT).expect("set a time-out");
            socket.set_write_timeout(SOCKET_TIMEOUT).expect("set a time-out");
        }
        let transfer = Transfer::start(socket, plan.survivor, seed, None);
        thread::sleep(plan.delay);
        if plan.fault != Fault::Kill {
            self.stop(&transfer, plan);
        }
        match plan.fault {
            Fault::Kill | Fault::StopThenKill => self.kill(transfer, plan),
            Fault::StopThenContinue => self.resume(transfer),
        }
        self.add("faults", 1);
        self.add("begun_on_lane", plan.on_lane.into());
    }

    /// Our calls must time out, and not hang on the stopped peer.
    fn stop(&mut self, transfer: &Transfer, plan: &Plan) {
        self.order("stop");
        let times_out = |what, progress: &Progress| {
            let before = progress.timeouts.load(SeqCst);
            wait_for(what, || (progress.timeouts.load(SeqCst) > before).then_some(()));
        };
        times_out("a read to time out", &transfer.shared.received);
        if plan.survivor == Pace::Flood {
            times_out("a write to time out", &transfer.shared.sent);
        }
        self.add("stops", 1);
    }

    fn kill(&mut self, transfer: Transfer, plan: &Plan) {
        let start = Instant::now();
        let accepted = self.order("kill")[0];
        wait_for("the reader to wake", || transfer.reader.is_finished().then_some(()));
        let longest_wake = self.figures.entry("longest_wake_ms").or_default();
        *longest_wake = (start.elapsed().as_millis() as u64).max(*longest_wake);
        if plan.survivor != Pace::Silent {
            wait_for("a write to fail", || transfer.writer.is_finished().then_some(()));
        }
        let outcome = transfer.finish();
        let (received, errors) = (outcome.received, outcome.errors);
        assert!(
            errors.iter().all(|error| [ConnectionReset, BrokenPipe, NotConnected].contains(error)),
            "{errors:?}"
        );
        // As on TCP, the reset is reported once, to whichever thread asks first.
        let was_reset = errors.contains(&ConnectionReset);
        assert!(
            was_reset || received >= accepted,
            "a clean end after {received} of {accepted} bytes"
        );
        self.add(if was_reset { "kills_seen_as_reset" } else { "kills_seen_as_end_of_file" }, 1);
        self.add("bytes_checked", received);
    }

    fn resume(&mut self, transfer: Transfer) {
        self.order("continue");
        let outcome = transfer.finish();
        assert_eq!(outcome.errors, []);
        assert_eq!(self.order("reap"), [outcome.received, outcome.sent]);
        self.add("continued", 1);
        self.add("bytes_checked", outcome.received + outcome.sent);
    }

    fn order(&mut self, order: &str) -> Vec<u64> {
        self.warden.get_ref().write_all(format!("{order}\n").as_bytes()).expect("give an order");
        let mut answer = String::new();
        assert!(self.warden.read_line(&mut answer).expect("an answer") > 0, "the warden is gone");
        answer.split_whitespace().map(crate::parse).collect()
    }

    fn add(&mut self, name: &'static str, amount: u64) {
        *self.figures.entry(name).or_default() += amount;
    }
}
