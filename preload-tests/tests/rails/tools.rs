//! What `rsrust doctor` and `rsrust bench` say of the path between two hosts.

use preload_tests::{Site, built, quote};

const LOADS: [&str; 5] = ["latency", "small", "bulk", "many", "brief"];

fn rsrust(arguments: &str) -> String {
    format!("{} {arguments}", quote(&built("rsrust")))
}

/// The row of each load must name the link.
#[track_caller]
fn assert_rows(table: &str, link: &str) {
    let rows = table.lines().skip(1).take(LOADS.len());
    assert_eq!(rows.filter(|row| row.ends_with(link)).count(), LOADS.len(), "{table}");
}

#[test]
fn bench_runs_on_one_host() {
    let site = Site::shm();
    let output = site.a.sh(rsrust("bench --time 0.3")).run();
    assert!(output.stderr.contains("[10/10]"), "{output}");
    assert_rows(&output.success(), "shm");
}

#[test]
fn bench_serves_one_run_and_only_where_it_is_told() {
    let site = Site::shm();
    let server = site.a.sh(rsrust("bench --serve 127.0.0.2")).start();
    site.a.wait_for_listener(7472);
    let elsewhere = site.b.sh(rsrust("bench 127.0.0.1")).run();
    assert!(elsewhere.status == 2 && elsewhere.stderr.contains("--serve"), "{elsewhere}");

    let report = site.b.sh(rsrust("bench 127.0.0.2 --time 0.1 --json")).succeed();
    for load in LOADS {
        assert!(report.contains(&format!(r#""load":"{load}""#)), "{report}");
    }
    assert_eq!(report.matches(r#""lane_share":0.0,"links":[]"#).count(), LOADS.len(), "{report}");
    server.wait().success();
}

#[test]
fn bench_says_why_a_load_stayed_on_tcp() {
    let site = Site::shm();
    let report = site.a.sh(rsrust("bench --time 0.05")).env("RSRUST_RULES", "mode=off").succeed();
    assert!(report.contains("On TCP: rule"), "{report}");
}

mod rdma {
    use super::*;
    use crate::{Change, front_end};

    #[test]
    fn bench_runs_over_the_front_end() {
        let site = front_end();
        let (address, port) = (&site.a.address, site.free_port());
        let server = site.a.sh(rsrust(&format!("bench --serve {address} --port {port}"))).start();
        site.a.wait_for_listener(port);
        let meter = site.meter();
        let table = site.b.sh(rsrust(&format!("bench {address} --port {port}"))).succeed();
        server.wait().success();
        assert_rows(&table, "rdma:rxe0");
        assert!(table.contains("in software") && table.contains("9000"), "{table}");
        assert!(meter.soft_roce_packets() > 1000);
    }

    #[test]
    fn doctor_names_the_rail_or_why_there_is_none() {
        let site = front_end();
        let script = "ip link add tunnel type vxlan id 7 remote 10.1.0.1 dstport 4789 dev eth1
            ip address add 10.3.0.2/24 dev tunnel
            ip link set tunnel up";
        let _tunnel = Change::make(&site.b, script, "ip link delete tunnel");
        for (host, rule, status, text) in [
            ("10.1.0.1", "", 0, "rxe0/1 at 192.0.2.2"),
            ("10.1.0.1", "rails=off", 1, "forbid"),
            ("10.1.0.1", "device=mlx5_9", 1, "mlx5_9"),
            ("10.1.0.1", "rail_subnet=192.0.2.0/24", 0, "192.0.2.1 answers over RDMA"),
            ("10.3.0.1", "", 1, "RSRUST_RAILS=on"),
            ("10.3.0.1", "rails=on", 0, "rxe0/1 at 192.0.2.2"),
        ] {
            let doctor = rsrust(&format!("doctor --register 1M --json {host}"));
            let output = site.b.sh(doctor).env("RSRUST_RULES", rule).run();
            assert!(output.status == status && output.stdout.contains(text), "{rule}: {output}");
        }
    }
}
