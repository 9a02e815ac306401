//! The tools tell the truth about a tree of processes, some of which have ended.

use preload_tests::{Fabric, MIB, Site, built, on_both_fabrics, quote};
use serde_json::Value;

use crate::stream::{PROGRAM, Server};
use crate::{json, report, rsrust, words};

const UNREAD: u64 = 50_000;

fn ss_shows_the_bytes_that_wait_in_a_lane(site: &Site) {
    let (port, address) = (site.free_port(), &site.a.address);
    for host in [&site.a, &site.b] {
        host.write_file("chat.py", include_str!("../fixtures/chat.py"));
    }
    let chat = |role, action: &str| {
        let action = quote(&format!("{action}; print('resting', flush=True); time.sleep(600)"));
        format!(
            "ACTION_ROUND=300 ACTION={action} PAUSE=0.005 python3 chat.py {role} {address} {port} w 301"
        )
    };
    let _server = site.a.sh(chat("server", "pass")).eager().start();
    site.a.wait_for_listener(port);
    let meter = site.meter();
    let send = format!("stream.sendall(bytes({UNREAD}))");
    let mut client = site.b.sh(chat("client", &send)).eager().start();
    client.wait_for_output("resting");
    meter.assert_lane_share(600 * 16384, 0.5);

    let ss = format!("{} ss --json --port {port}", quote(&built("rsrust")));
    site.a.wait_until(&format!(r#"[[ $({ss}) == *'"unread":{UNREAD}'* ]]"#));
    let ends = json(&site.a.sh(ss).succeed());
    let mut ends = ends["connections"].as_array().expect("a list").iter();
    let server = ends.find(|end| end["role"] == "server").expect("the server's end");
    assert_eq!((&server["unread"], &server["unsent"]), (&UNREAD.into(), &0.into()));
    // An RDMA lane that is alone on its link has the link's two registered rings.
    let most = if site.fabric == Fabric::Shm { MIB } else { 3 * MIB };
    assert!(server["memory"].as_u64().is_some_and(|bytes| (1..most).contains(&bytes)), "{server}");
}

on_both_fabrics!(
    #[ignore = "slow in the lab"]
    ss_shows_the_bytes_that_wait_in_a_lane
);

fn sum_of(metrics: &Value, name: &str) -> u64 {
    metrics[name].as_array().expect("series").iter().filter_map(|it| it["value"].as_u64()).sum()
}

#[test]
fn a_service_keeps_the_totals_of_workers_that_exit_or_are_killed() {
    let site = Site::shm();
    let server = Server::start(&site);
    let first = server.connect();
    first.run_on();
    let mut bytes = first.finish();
    let mut second = server.connect();
    second.run_on();
    second.job.signal("STOP");
    bytes += second.bytes();
    let workers = format!("/proc/{0}/task/{0}/children", server.pid);
    site.a.sh(format!("kill -KILL $(<{workers})")).succeed();
    site.a.wait_until(&format!("[[ -z $(<{workers}) ]]"));

    let metrics = report(&site.a, &format!("metrics --by-service --pid {}", server.pid));
    // A message may have been under way, and a killed worker's last few kibibytes are not counted.
    assert!(sum_of(&metrics, "rsrust_bytes_total").abs_diff(bytes) < 100_000, "{bytes}: {metrics}");
    let series = &metrics["rsrust_bytes_total"][0];
    assert!(series["service"].is_string() && series["pid"].is_null(), "{series}");
}

#[test]
fn the_summary_counts_a_child_that_was_killed() {
    let site = Site::shm();
    let (program, port) = (&*PROGRAM, site.free_port());
    let script = format!(
        "setsid {program} serve {port} & server=$!
        until ss -Hltn | grep -q {port}; do sleep 0.01; done
        {program} ask 127.0.0.1 {port} 100 & client=$!
        until (($(cat bytes 2>/dev/null || echo 0) + 0 > {})); do sleep 0.1; done
        kill -STOP $client; kill -KILL -- -$server $client",
        8 * MIB
    );
    let run = rsrust(
        &site.a,
        &format!("run --json bash -c {} 2>summary; tail -n 1 summary", quote(&script)),
    );
    let summary = json(&run.succeed());
    let shm = &summary["paths"]["shm"];
    assert_eq!(shm["connections"], 2, "{summary}");
    assert!(shm["sent"].as_u64() > Some(6 * MIB), "{summary}");
}

#[test]
fn the_doctor_reports_what_the_workers_do_under_the_settings_in_force() {
    let site = Site::shm();
    site.a.write_file("settings", "spin = 7us");
    let server = Server::start_as(&site, |it| it.preload().env("RSRUST_CONFIG", "settings"));
    site.a.write_file("settings", "mode = off");
    let client = server.connect();
    client.assert_on_lane();
    let doctor = || words(&rsrust(&site.a, &format!("doctor --pid {}", server.pid)).succeed());
    let findings = doctor();
    assert!(findings.contains("mode auto") && findings.contains("7us"), "{findings}");
    assert!(findings.contains("1 shm") && !findings.contains("LD_PRELOAD"), "{findings}");

    rsrust(&site.a, &format!("off --pid {}", server.pid)).succeed();
    assert!(doctor().contains("is switched off"));
    client.finish();
}
