//! The guests of `scripts/lab`: booted by the first test that needs them, and left up for the next.

use std::env;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{FlockOperation, flock};
use rustix::process::getuid;

use crate::paths::repository;

fn script() -> String {
    repository().join("scripts/lab").display().to_string()
}

fn directory() -> PathBuf {
    let default = || format!("/tmp/rsrust-lab-{}", getuid().as_raw()).into();
    env::var_os("LAB_DIR").map_or_else(default, PathBuf::from)
}

/// Keeps other tests, in this process or another, off the RDMA hosts until the file is closed.
pub(crate) fn reserve(operation: FlockOperation) -> File {
    fs::create_dir_all(directory()).expect("create the lab's folder");
    let lock = File::create(directory().join("tests.lock")).expect("create the lab's lock");
    flock(&lock, operation).expect("lock the lab");
    lock
}

/// Counts up across test processes, since the guests' sockets outlive each of them.
pub(crate) fn next_number() -> u64 {
    fs::create_dir_all(directory()).expect("create the lab's folder");
    let path = directory().join("tests.count");
    let mut count = File::options().create(true).append(true).open(path).expect("open the count");
    count.write_all(b".").and_then(|()| count.stream_position()).expect("add to the count")
}

pub(crate) fn boot() {
    let status = Command::new(script()).arg("up").status().expect("start scripts/lab");
    assert!(status.success(), "the lab did not boot");
}

/// The start of a command line that runs its last argument as a script in `guest`.
pub(crate) fn shell(guest: &str) -> Vec<String> {
    // Jobs have their own time limits, and a soak outlasts the lab's.
    ["env", "LAB_TIMEOUT=86400", &script(), "run", guest].map(String::from).into()
}
