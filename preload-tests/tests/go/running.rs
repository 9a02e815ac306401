//! A running Go program gets lanes, and behaves as it does without them.

use preload_tests::{MIB, Site, on_both_fabrics};

use crate::build::{Go, Linking};
use crate::{LANE_SHARE, rsrust_run};

/// Each checks itself; see `fixtures/go/scenarios.go`.
const SCENARIOS: [&str; 10] = [
    "signals",
    "profile",
    "deadlines",
    "threads",
    "setuid",
    "children",
    "handover",
    "rights",
    "copies",
    "faults",
];

/// A dynamic program gets only the preload.
pub fn check_scenarios(go: &Go, linking: Linking) {
    let (program, site) = (go.fixture(linking), Site::shm());
    let launcher = if linking.is_dynamic() { String::new() } else { rsrust_run() };
    // musl 1.2.3's setuid overruns goroutines' stacks with its signal, on plain TCP too.
    let crashes = |scenario| scenario == "setuid" && matches!(linking, Linking::CgoMusl);
    for scenario in SCENARIOS.into_iter().filter(|scenario| !crashes(*scenario)) {
        let meter = site.meter();
        let run = site.a.sh(format!("{launcher} {program} {scenario}"));
        // By default a proxy's large splices go back to TCP, and these are to be tried on a lane.
        let run = if scenario == "copies" { run.env("RSRUST_MODE", "eager") } else { run };
        let payload = run.preload_if(linking.is_dynamic()).run().quiet_success();
        println!("{program} {scenario}");
        meter.assert_lane_share(payload.trim().parse().expect("a count of bytes"), LANE_SHARE);
    }
}

#[test]
fn large_splices_both_ways_return_to_tcp_and_say_why() {
    let (program, site) = (Go::debian().fixture(Linking::Static), Site::shm());
    let meter = site.meter();
    let run = site.a.sh(format!("{} --summary {program} copies", rsrust_run())).run();
    assert!(run.stderr.contains("no-gain"), "{run}");
    meter.assert_all_on_tcp(run.success().trim().parse::<u64>().expect("a count of bytes") / 2);
}

#[test]
fn a_proxy_sends_its_bulk_on_a_lane_and_receives_it_on_tcp() {
    let go = format!("{} {}", rsrust_run(), Go::debian().fixture(Linking::Static));
    let site = Site::shm();
    let (front, back) = (site.free_port(), site.free_port());
    let _sink = site.a.sh(format!("{go} sink 127.0.0.1:{back}")).start();
    let _proxy = site.a.sh(format!("{go} proxy 127.0.0.1:{front} 127.0.0.1:{back}")).start();
    site.a.wait_for_listener(back);
    site.a.wait_for_listener(front);
    let meter = site.meter();
    site.a.sh(format!("{go} flood 127.0.0.1:{front} 256")).run().quiet_success();
    meter.assert_lane_share(2 * 256 * MIB, LANE_SHARE / 2.0);
    meter.assert_all_on_tcp(256 * MIB / 2);
}

#[test]
fn the_scenarios_hold_on_plain_tcp() {
    let (program, site) = (Go::debian().fixture(Linking::Static), Site::shm());
    for scenario in SCENARIOS {
        let meter = site.meter();
        let payload = site.a.sh(format!("{program} {scenario}")).succeed();
        meter.assert_all_on_tcp(payload.trim().parse().expect("a count of bytes"));
    }
}

#[test]
fn static_without_cgo() {
    check_scenarios(&Go::debian(), Linking::Static);
}

#[test]
fn static_with_glibc() {
    check_scenarios(&Go::debian(), Linking::CgoStatic);
}

#[test]
fn dynamic_with_cgo() {
    check_scenarios(&Go::debian(), Linking::Cgo);
}

#[test]
#[ignore = "each builds the standard library again"]
fn position_independent_or_with_musl() {
    for linking in [Linking::Pie, Linking::CgoPie, Linking::CgoStaticPie, Linking::CgoMusl] {
        check_scenarios(&Go::debian(), linking);
    }
}

fn go_to_go(site: &Site) {
    let go = format!("{} {}", rsrust_run(), Go::debian().fixture(Linking::Static));
    let port = site.free_port();
    let _server = site.a.sh(format!("{go} echo :{port}")).start();
    site.a.wait_for_listener(port);
    let meter = site.meter();
    site.b.sh(format!("{go} ask {}:{port} 1024 32768", site.a.address)).run().quiet_success();
    meter.assert_lane_share(64 * MIB, LANE_SHARE);
}

fn go_to_c(site: &Site) {
    let go = format!("{} {}", rsrust_run(), Go::debian().fixture(Linking::Static));
    let port = site.free_port();
    let _server =
        site.a.sh(format!("socat -b 32768 TCP-LISTEN:{port},nodelay PIPE")).preload().start();
    site.a.wait_for_listener(port);
    let meter = site.meter();
    site.b.sh(format!("{go} ask {}:{port} 1024 32768", site.a.address)).run().quiet_success();
    meter.assert_lane_share(64 * MIB, LANE_SHARE);
}

on_both_fabrics!(
    go_to_go,
    #[ignore = "slow in the lab"]
    go_to_c,
);
