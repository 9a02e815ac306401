//! Unmodified programs, with default settings, verified by checksum or count.

mod benchmarks;
mod clusters;
mod databases;
mod runtimes;
mod shells;
mod web;

use preload_tests::{Job, MIB, Site};

/// The least share of a program's payload that must go round TCP.
const LANE_SHARE: f64 = 0.8;

/// Enough that setting a lane up is a small part of the run.
const PAYLOAD: u64 = 48 * MIB;

/// Starts a preloaded server on `a`, and waits until it listens.
fn serve(site: &Site, port: u16, script: String) -> Job<'_> {
    let server = site.a.sh(script).preload().start();
    site.a.wait_for_listener(port);
    server
}

/// The first whole number after `label`.
#[track_caller]
fn number_after(text: &str, label: &str) -> u64 {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in:\n{text}"));
    let digits = rest.split(|letter: char| !letter.is_ascii_digit()).find(|word| !word.is_empty());
    digits.expect("a number").parse().expect("a number in range")
}
