//! `rsrust off` and `rsrust on`.

use std::time::Duration;

use preload_tests::{Command, Site, built, on_both_fabrics, quote};
use serde_json::Value;

use crate::stream::{PROGRAM, Server};
use crate::{json, report, rsrust, with_own_etc, words};

fn lanes_ended(report: &Value) -> u64 {
    let processes = report["processes"].as_array().expect("a list");
    assert!(processes.iter().all(|process| process["lanes_left"] == 0), "{report}");
    processes.iter().filter_map(|process| process["lanes_ended"].as_u64()).sum()
}

fn a_busy_stream_goes_to_tcp_and_comes_back(site: &Site) {
    let server = Server::start(site);
    let client = server.connect();
    client.assert_on_lane();

    assert_eq!(lanes_ended(&report(&site.a, &format!("off --pid {}", server.pid))), 1);
    client.assert_on_tcp();
    let ss = report(&site.a, &format!("ss --port {}", server.port));
    let mut ends = ss["connections"].as_array().expect("a list").iter();
    assert_eq!(ends.find(|end| end["role"] == "server").expect("one")["reason"], "switched-off");

    let undone = words(&rsrust(&site.a, &format!("on --pid {}", server.pid)).succeed());
    assert!(undone.contains(&format!("stream {} off on", server.pid)), "{undone}");
    client.assert_on_lane();
    client.finish();
}

fn a_new_worker_inherits_the_switch(site: &Site) {
    let server = Server::start(site);
    rsrust(&site.a, &format!("off --pid {}", server.pid)).succeed();
    let client = server.connect();
    client.run_on();
    client.assert_on_tcp();
    rsrust(&site.a, &format!("on --pid {}", server.pid)).succeed();
    client.assert_on_lane();
    client.finish();
}

/// The worker is blocked in a read for as long as its client is stopped.
fn a_blocked_process_is_switched(site: &Site) {
    let server = Server::start(site);
    let mut client = server.connect();
    client.wait_for_lane();
    client.job.signal("STOP");
    assert_eq!(lanes_ended(&report(&site.a, &format!("off --pid {}", server.pid))), 1);
    client.job.signal("CONT");
    client.assert_on_tcp();
    client.finish();
}

/// Switches both ends. At times a lane is up, and at others it is being set up.
fn switch_often(site: &Site, times: u32) {
    let long = |command| Command::preload(command).time_limit(Duration::from_secs(3600));
    let server = Server::start_as(site, long);
    let client = server.connect_as(long);
    let (tool, port) = (quote(&built("rsrust")), server.port);
    let script = format!(
        "for ((turn = 0; turn < {times} / 2; turn++)); do
            ((turn % 10)) || until {}; do sleep 0.01; done
            {tool} off --port {port} --json; {tool} on --port {port} >/dev/null
            sleep 0.0$((RANDOM % 3))$((RANDOM % 10))
        done",
        client.has_lane()
    );
    let hosts = [&site.a, &site.b];
    let jobs = hosts.map(|host| host.sh(&script).time_limit(Duration::from_secs(1800)).start());
    let reports = jobs.map(|job| job.wait().success()).concat();
    let ended: u64 = reports.lines().map(|line| lanes_ended(&json(line))).sum();
    println!("{times} switches ended {ended} lanes");
    assert!(ended >= u64::from(times / 10), "only {ended} lanes were ended");
    client.assert_on_lane();
    client.finish();
}

fn a_stream_survives_many_switches(site: &Site) {
    switch_often(site, 40);
}

on_both_fabrics!(
    a_busy_stream_goes_to_tcp_and_comes_back,
    a_new_worker_inherits_the_switch,
    a_blocked_process_is_switched,
    #[ignore = "slow in the lab"]
    a_stream_survives_many_switches,
);

#[test]
#[ignore = "a soak"]
fn soak_of_a_thousand_switches_in_shared_memory() {
    switch_often(&Site::shm(), 1000);
}

#[test]
#[ignore = "a soak"]
fn soak_of_a_thousand_switches_on_rdma() {
    switch_often(&Site::rdma(), 1000);
}

#[test]
fn a_stopped_process_is_switched() {
    let site = Site::shm();
    let mut server = Server::start(&site);
    let client = server.connect();
    client.wait_for_lane();
    server.job.signal("STOP");
    assert_eq!(lanes_ended(&report(&site.a, &format!("off --pid {}", server.pid))), 1);
    server.job.signal("CONT");
    client.assert_on_tcp();
    client.finish();
}

#[test]
fn a_port_is_switched_alone_and_all_switches_the_rest() {
    let site = Site::shm();
    let servers = [Server::start(&site), Server::start(&site)];
    let [first, second] = servers.each_ref().map(Server::connect);
    first.wait_for_lane();
    second.wait_for_lane();
    assert!(lanes_ended(&report(&site.a, &format!("off --port {}", servers[0].port))) > 0);
    first.run_on();
    assert_ne!(site.b.sh(first.has_lane()).run().status, 0);
    first.finish();
    second.assert_on_lane();
    rsrust(&site.a, "off --all").succeed();
    second.assert_on_tcp();
    rsrust(&site.a, "on --all").succeed();
    second.assert_on_lane();
    second.finish();
}

#[test]
fn only_its_own_user_or_root_may_switch_a_process() {
    // The lab has a second user, whoever runs the tests.
    let site = Site::rdma_shared();
    site.a.sh(format!("cp {} .", quote(&built("rsrust")))).succeed();
    let (of_root, of_nobody) =
        (Server::start(&site), Server::start_as(&site, |it| it.preload().unprivileged()));
    let as_nobody = |server: &Server<'_>| {
        site.a.sh(format!("./rsrust off --pid {}", server.pid)).unprivileged().run()
    };
    let refused = as_nobody(&of_root);
    assert!(
        refused.status == 1 && refused.stderr.contains("only its own user or root"),
        "{refused}"
    );
    as_nobody(&of_nobody).success();
    for (server, before) in [(of_root, "on"), (of_nobody, "off")] {
        let undone = report(&site.a, &format!("on --pid {}", server.pid));
        assert_eq!(undone["processes"][0]["before"], before);
    }
}

#[test]
fn the_host_stays_off_for_programs_that_start_later_with_no_environment() {
    let site = Site::shm();
    let switch_host = |way: &str| {
        let command = format!("{} {way} --host --json", quote(&built("rsrust")));
        assert_eq!(json(&site.a.sh(with_own_etc(&command)).succeed())["host_changed"], true);
    };
    switch_host("off");
    let (port, library) = (site.free_port(), quote(&built("librsrust.so")));
    let serve = format!("env -i LD_PRELOAD={library} {} serve {port}", *PROGRAM);
    let job = site.a.sh(with_own_etc(&serve)).start();
    site.a.wait_for_listener(port);
    let server = Server { site: &site, port, pid: String::new(), job };
    let client = server.connect();
    client.run_on();
    client.assert_on_tcp();
    switch_host("on");
    client.assert_on_lane();
    client.finish();
}
