//! Runs each of the probe's cases plain and preloaded, on each fabric. Linux is the oracle.

use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, iter};

use libtest_mimic::{Arguments, Failed, Trial};
use preload_tests::{Fabric, Job, Site, built};

/// Shows that the cases are deterministic, by comparing plain TCP with itself.
const PLAIN_ONLY: &str = "RSRUST_TEST_PLAIN_ONLY";

/// A case costs seconds in the lab, so by default it runs those that depend most on the fabric.
const IN_THE_LAB_BY_DEFAULT: &[&str] = &[
    "bad_buffers::receiving",
    "bad_buffers::sending",
    "bulk::both_write_before_reading",
    "calls::every_sender_uses_the_lane",
    "closed_meanwhile::receive_with_a_time_out_sees_the_end",
    "closing::close_",
    "closing::half_close",
    "closing::send_just_after",
    "connecting::ipv6",
    "descriptors::passed_to_another_process",
    "epoll::edge_triggered_writer_wakes_after_eagain",
    "epoll::one_shot",
    "epoll::set_inside_another_wait",
    "epoll::sleeper_wakes_after_another_thread_has_polled",
    "exec::posix_spawn",
    "foreign_code::library_destructor_reads_and_writes",
    "forking::child_carries_on_when_the_parent_exits",
    "forking::child_counts_the_bytes_behind_a_nonce",
    "forking::setuid",
    "options::receive_timeout",
    "peer_death::killed_sender_leaves_its_bytes",
    "readiness::data_wakes_every_waiter",
    "signals::handler_uses_the_socket_it_interrupts",
    "splicing::refused_files_right_after_a_send",
    "splicing::threads_get_each_byte_once",
    "threads::cancelled_in_a_blocked_call",
    "waiting::last_thread_ends_the_process",
    "young::sleepers_see_the_lane_come",
];

/// Cases about what comes before a connection is busy. The others run in `eager` mode, and on one
/// host in both.
const IN_AUTO_MODE: &[&str] = &[
    "inline_calls::",
    "signals::handler_starts_",
    "tight_process::no_address_space_for_connections_that",
    "waiting::nonblocking_",
    "young::",
];

/// An RDMA lane has no doorbells, does not grow, and does not know when its bytes were sent.
/// Its unread bytes reach a child only through new memory and a descriptor.
const ON_ONE_HOST_ONLY: &[&str] = &[
    "tight_process::no_address_space_for_connections_that",
    "tight_process::forks_with_no_address_space",
    "tight_process::forks_with_no_descriptors",
    "event_order::edge_triggered",
    "event_order::level_triggered",
    "event_order::one_event_at_a_time",
    "one_host::",
];

/// Beside other cases, a guest's one core would keep a reader waiting until its sender turns to TCP.
const ALONE_IN_THE_LAB: &[&str] =
    &["bulk::", "handed_on::passed_", "splicing::threads_", "splicing::two_"];

fn main() -> ExitCode {
    let list = Command::new(built("probe")).arg("--list").output().expect("run the probe").stdout;
    let list = String::from_utf8(list).expect("names in UTF-8");
    for start in [IN_THE_LAB_BY_DEFAULT, IN_AUTO_MODE, ON_ONE_HOST_ONLY, ALONE_IN_THE_LAB].concat()
    {
        assert!(list.lines().any(|case| case.starts_with(start)), "no case is named {start}");
    }
    let mut trials = Vec::new();
    for case in list.lines() {
        let mode = if is_among(case, IN_AUTO_MODE) { "auto" } else { "eager" };
        if mode != "auto" {
            trials.push(trial(format!("shm::auto::{case}"), Site::shm, case.into(), "auto", true));
        }
        trials.push(trial(format!("shm::{case}"), Site::shm, case.into(), mode, true));
        if !is_among(case, ON_ONE_HOST_ONLY) {
            let site =
                if is_among(case, ALONE_IN_THE_LAB) { Site::rdma } else { Site::rdma_shared };
            let is_default = is_among(case, IN_THE_LAB_BY_DEFAULT);
            trials.push(trial(format!("rdma::{case}"), site, case.into(), mode, is_default));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn is_among(case: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| case.starts_with(start))
}

fn trial(
    name: String,
    site: fn() -> Site,
    case: String,
    mode: &'static str,
    is_default: bool,
) -> Trial {
    let is_soak = case.ends_with("soak");
    let trial = Trial::test(name, move || {
        let site = site();
        let seconds = match site.fabric {
            _ if is_soak => 3600,
            Fabric::Shm => 40,
            Fabric::Rdma => 120,
        };
        let limit = Duration::from_secs(seconds);
        let mode = env::var_os(PLAIN_ONLY).is_none().then_some(mode);
        let plain = transcript(&site, &case, None, limit)?;
        let preloaded = transcript(&site, &case, mode, limit)?;
        if plain == preloaded { Ok(()) } else { Err(differences(&plain, &preloaded).into()) }
    });
    trial.with_ignored_flag(is_soak || !is_default)
}

/// The lines of end `a`, then those of end `b`. With no mode they run plain.
fn transcript(
    site: &Site,
    case: &str,
    mode: Option<&str>,
    limit: Duration,
) -> Result<Vec<String>, Failed> {
    let (probe, path) = (built("probe"), if mode.is_none() { "tcp" } else { "lane" });
    let meeting_point = format!("{} {} {}", site.a.address, site.a.address6, site.free_port());
    let ends = [("a", &site.a), ("b", &site.b)].map(|(side, host)| {
        let mut command = host.sh(format!("exec {probe} {case} {side} {path} {meeting_point}"));
        if let Some(mode) = mode {
            command = command.preload().env("RSRUST_MODE", mode);
        }
        command.time_limit(limit).start()
    });
    let [a, b] = ends.map(Job::wait);
    let is_quiet =
        a.stderr.is_empty() && b.stderr.is_empty() || env::var_os("RSRUST_LOG").is_some();
    if a.status != 0 || b.status != 0 || !is_quiet {
        return Err(format!("{a}\n{b}").into());
    }
    let lines_of_a = a.stdout.lines().map(|line| format!("a: {line}"));
    Ok(lines_of_a.chain(b.stdout.lines().map(|line| format!("b: {line}"))).collect())
}

/// The first lines that differ, each after the line that leads to it.
fn differences(plain: &[String], preloaded: &[String]) -> String {
    let line = |lines: &[String], number: usize| lines.get(number).cloned().unwrap_or_default();
    let differing = (0..plain.len().max(preloaded.len()))
        .filter(|&number| plain.get(number) != preloaded.get(number))
        .take(5)
        .map(|number| {
            let before = line(plain, number.wrapping_sub(1));
            let (plain, preloaded) = (line(plain, number), line(preloaded, number));
            format!("after      {before}\nplain      {plain}\npreloaded  {preloaded}\n")
        });
    iter::once("the transcripts differ".into()).chain(differing).collect::<Vec<_>>().join("\n")
}
