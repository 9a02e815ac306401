//! Runs the production core for several processes on two hosts, in one thread, from a seed.
//!
//! From the bottom: `kernel` is a model of Linux; `machine` runs threads on it; `os` is the core's
//! [`rsrust_os::Os`] on both; `hooks` calls the core as the preloaded library does; `programs` make
//! those calls, and keep accounts in `scene`; `faults` disturb them; and `run` judges the outcome.

mod faults;
mod hooks;
mod kernel;
mod machine;
mod os;
mod programs;
mod run;
mod scene;

use std::ops::Range;
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, io, panic, thread};

use clap::{Parser, ValueEnum};
use machine::{Detail, Story};
use run::Totals;
use scene::Focus;

/// A killed thread frees nothing, so each batch of seeds gets a process of its own.
const BATCH: u64 = 500;

#[derive(Parser)]
struct Options {
    /// How many seeds to run
    #[arg(long, default_value_t = 5000)]
    seeds: u64,
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Tell the story of this one seed
    #[arg(long, value_name = "SEED")]
    tell: Option<u64>,
    /// Tell of the library's system calls and shared words too
    #[arg(long, requires = "tell")]
    steps: bool,
    /// Print one line for each seed that fails, and go on
    #[arg(long)]
    keep_going: bool,
    /// Run the programs without the library, which tests the simulator
    #[arg(long)]
    plain: bool,
    /// Narrow the seeds' choices to one subject
    #[arg(long)]
    focus: Option<Focus>,
    #[arg(long, hide = true)]
    batch: bool,
}

static SEED: AtomicU64 = AtomicU64::new(0);

fn main() -> io::Result<ExitCode> {
    let options = Options::parse();
    if let Some(seed) = options.tell {
        Story::begin(if options.steps { Detail::Steps } else { Detail::Calls });
        run::run(seed, options.plain, options.focus, &mut Totals::default());
    } else if options.batch {
        run_batch(&options);
    } else {
        return run_all(&options);
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints its totals, or else the seed that failed and why.
fn run_batch(options: &Options) {
    panic::set_hook(Box::new(|panic| {
        println!("{} {}", SEED.load(Relaxed), panic.to_string().replace('\n', " "));
        std::process::exit(1);
    }));
    let mut totals = Totals::default();
    for seed in options.first..options.first + options.seeds {
        SEED.store(seed, Relaxed);
        run::run(seed, options.plain, options.focus, &mut totals);
    }
    let Totals { steps, received, lane_bytes: [shm, rdma] } = totals;
    println!("{steps} {received} {shm} {rdma}");
}

fn again(options: &Options) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(options.plain.then_some("--plain")).stderr(Stdio::inherit());
    let focus = options.focus.and_then(|focus| focus.to_possible_value());
    command.args(focus.map(|focus| format!("--focus={}", focus.get_name())));
    // A ring of the default size is mostly untouched, so it should be fresh pages and not cleared ones.
    command
        .env("GLIBC_TUNABLES", "glibc.malloc.mmap_threshold=1000000:glibc.malloc.top_pad=16777216:glibc.malloc.trim_threshold=1000000000");
    Ok(command)
}

/// Adds to the totals, and returns the seeds that failed.
fn run_seeds(
    options: &Options,
    mut seeds: Range<u64>,
    totals: &[AtomicU64],
) -> io::Result<Vec<u64>> {
    let mut failures = Vec::new();
    while !seeds.is_empty() && (options.keep_going || failures.is_empty()) {
        let count = (seeds.end - seeds.start).min(BATCH);
        let range = [format!("--first={}", seeds.start), format!("--seeds={count}")];
        let output = again(options)?.arg("--batch").args(range).output()?;
        let report = String::from_utf8_lossy(&output.stdout);
        let mut numbers = report.split_whitespace().map_while(|word| word.parse().ok());
        if output.status.success() {
            totals.iter().zip(numbers).for_each(|(total, more)| _ = total.fetch_add(more, Relaxed));
            seeds.start += count;
        } else {
            let crash =
                || io::Error::other(format!("{} from seed {} on", output.status, seeds.start));
            let seed = numbers.next().ok_or_else(crash)?;
            print!("seed {report}");
            failures.push(seed);
            seeds.start = seed + 1;
        }
    }
    Ok(failures)
}

fn run_all(options: &Options) -> io::Result<ExitCode> {
    let (cores, totals) =
        (thread::available_parallelism()?.get() as u64, [0; 4].map(AtomicU64::new));
    let start = |core: u64| options.first + options.seeds * core / cores;
    let failures = thread::scope(|scope| {
        let share = |core| {
            let (seeds, totals) = (start(core)..start(core + 1), &totals);
            scope.spawn(move || run_seeds(options, seeds, totals))
        };
        let shares: Vec<_> = (0..cores).map(share).collect();
        shares
            .into_iter()
            .map(|share| share.join().expect("a panic aborts"))
            .collect::<io::Result<Vec<_>>>()
    })?;
    if let Some(seed) = failures.concat().first() {
        if !options.keep_going {
            again(options)?.arg(format!("--tell={seed}")).status()?;
        }
        println!("Failed. To see it again: simulator --tell {seed} [--steps]");
        return Ok(ExitCode::FAILURE);
    }
    let [steps, received, shm, rdma] = totals.map(AtomicU64::into_inner);
    println!(
        "{} seeds passed in {steps} steps. Of {received} bytes received, {shm} were written to \
         shared memory and {rdma} to the model of RDMA.",
        options.seeds
    );
    // Without lanes the runs would prove nothing. A few seeds may have none by chance.
    let least = if options.focus.is_some() { shm } else { shm.min(rdma) };
    let has_lanes = options.plain || options.seeds < 100 || least > received / 50;
    Ok(if has_lanes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
