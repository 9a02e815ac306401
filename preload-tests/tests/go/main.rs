//! Go programs, which make their own system calls and are mostly static.

mod build;
mod releases;
mod running;
mod starting;
mod untouched;

use preload_tests::{built, quote};

/// The least share of a program's payload that must go round TCP.
const LANE_SHARE: f64 = 0.9;

/// What goes in front of a program to accelerate it.
fn rsrust_run() -> String {
    format!("{} run", quote(&built("rsrust")))
}
