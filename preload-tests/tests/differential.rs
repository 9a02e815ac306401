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
    "connecting::ipv6",
    "descriptors::passed_to_another_process",
    "epoll::edge_triggered_writer_wakes_after_eagain",
    "epoll::one_shot",
    "epoll::set_inside_another_wait",
    "epoll::sleeper_wakes_after_another_thread_has_polled",
    "exec::posix_spawn",
    "foreign_code::library_destructor_reads_and_writes",
    "forking::child_carries_on_when_the_parent_exits",
    "forking::setuid",
    "options::receive_timeout",
    "peer_death::killed_sender_leaves_its_bytes",
    "readiness::data_wakes_every_waiter",
    "signals::handler_uses_the_socket_it_interrupts",
    "splicing::threads_get_each_byte_once",
    "threads::cancelled_in_a_blocked_call",
    "waiting::last_thread_ends_the_process",
    "young::sleepers_see_the_lane_come",
];

/// Cases that also run with the last release at either end: what crosses a lane, and how it ends.
const BESIDE_THE_OLDER_RELEASE: &[&str] = &[
    "bulk::",
    "calls::every_receiver_wakes",
    "calls::every_sender_uses_the_lane",
    "calls::slow_small_messages_between_large_ones",
    "calls::urgent_data",
    "closing::close_",
    "closing::half_close",
    "closing::zero_linger_resets",
    "descriptors::passed_to_another_process",
    "epoll::edge_triggered_writer_wakes_after_eagain",
    "epoll::short_read_means_drained",
    "exec::posix_spawn",
    "forking::child_carries_on",
    "one_host::one_message_wakes_two_sets",
    "one_host::relatives_wake_and_are_woken",
    "peer_death::killed_sender_leaves_its_bytes",
    "peer_death::reader_killed_with_unread_bytes_resets",
    "random::seeds_0_to_1",
    "readiness::data_wakes_every_waiter",
    "readiness::room_wakes_every_kind_of_waiter",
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

/// Cases in which a new holder has not seen the stream's first bytes, so that RDMA needs a key.
const WITH_A_KEY: &[&str] = &["handed_on::"];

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

/// What one end runs under.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Library {
    None,
    Current,
    Older,
}

fn main() -> ExitCode {
    use Library::{Current, Older};
    let list = Command::new(built("probe")).arg("--list").output().expect("run the probe").stdout;
    let list = String::from_utf8(list).expect("names in UTF-8");
    let mut trials = Vec::new();
    for case in list.lines() {
        let mode = if is_among(case, IN_AUTO_MODE) { "auto" } else { "eager" };
        if mode != "auto" {
            let (name, setting) = (format!("shm::auto::{case}"), ([Current; 2], "auto"));
            trials.push(trial(name, Site::shm, case.into(), setting, true));
        }
        let mut add = |prefix: &str, libraries, in_the_lab: bool| {
            let [shm, rdma] = ["shm", "rdma"].map(|fabric| format!("{fabric}::{prefix}{case}"));
            trials.push(trial(shm, Site::shm, case.into(), (libraries, mode), true));
            if !is_among(case, ON_ONE_HOST_ONLY) {
                let is_alone = is_among(case, ALONE_IN_THE_LAB);
                let site = if is_alone { Site::rdma } else { Site::rdma_shared };
                trials.push(trial(rdma, site, case.into(), (libraries, mode), in_the_lab));
            }
        };
        add("", [Current; 2], is_among(case, IN_THE_LAB_BY_DEFAULT));
        if is_among(case, BESIDE_THE_OLDER_RELEASE) {
            add("older_a::", [Older, Current], false);
            add("older_b::", [Current, Older], false);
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
    (libraries, mode): ([Library; 2], &'static str),
    is_default: bool,
) -> Trial {
    const PLAIN: [Library; 2] = [Library::None; 2];
    let is_soak = case.ends_with("soak");
    let trial = Trial::test(name, move || {
        let site = site();
        let seconds = match site.fabric {
            _ if is_soak => 3600,
            Fabric::Shm => 40,
            Fabric::Rdma => 120,
        };
        let limit = Duration::from_secs(seconds);
        let libraries = if env::var_os(PLAIN_ONLY).is_some() { PLAIN } else { libraries };
        let plain = transcript(&site, &case, (PLAIN, mode), limit)?;
        let preloaded = transcript(&site, &case, (libraries, mode), limit)?;
        if plain == preloaded { Ok(()) } else { Err(differences(&plain, &preloaded).into()) }
    });
    trial.with_ignored_flag(is_soak || !is_default)
}

/// The lines of end `a`, then those of end `b`.
fn transcript(
    site: &Site,
    case: &str,
    ([on_a, on_b], mode): ([Library; 2], &str),
    limit: Duration,
) -> Result<Vec<String>, Failed> {
    let (probe, path) = (built("probe"), if on_a == Library::None { "tcp" } else { "lane" });
    let meeting_point = format!("{} {} {}", site.a.address, site.a.address6, site.free_port());
    let ends = [("a", &site.a, on_a), ("b", &site.b, on_b)].map(|(side, host, library)| {
        let mut command = host.sh(format!("exec {probe} {case} {side} {path} {meeting_point}"));
        if site.fabric == Fabric::Rdma && is_among(case, WITH_A_KEY) {
            command = command.env("RSRUST_KEY_FILE", host.write_key());
        }
        let command = match library {
            Library::None => command,
            // With no key, the older release proves nothing.
            Library::Current if [on_a, on_b].contains(&Library::Older) => {
                command.preload().env("RSRUST_MODE", mode).env("RSRUST_TRUST_HOSTS", "on")
            }
            Library::Current => command.preload().env("RSRUST_MODE", mode),
            Library::Older => command.preload_older().env("RSRUST_MODE", mode),
        };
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
