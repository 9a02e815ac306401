//! The harness itself: a lane proof that cannot fail would prove nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use preload_tests::{MIB, Site, on_both_fabrics};

fn plain_tcp_fails_the_lane_proof(site: &Site) {
    let port = site.free_port();
    let server = site.a.sh(format!("socat -u TCP-LISTEN:{port} - | wc -c")).start();
    site.a.wait_for_listener(port);
    let meter = site.meter();
    site.b.sh(format!("head -c 4M /dev/zero >/dev/tcp/{}/{port}", site.a.address)).succeed();

    assert_eq!(server.wait().success().trim(), (4 * MIB).to_string());
    meter.assert_all_on_tcp(4 * MIB);
    assert!(catch_unwind(AssertUnwindSafe(|| meter.assert_lane_share(4 * MIB, 0.01))).is_err());
}

fn jobs_report_their_end_and_leave_no_process(site: &Site) {
    let failed = site.a.sh("echo out; echo err >&2; exit 3").run();
    assert_eq!((failed.status, &*failed.stdout, &*failed.stderr), (3, "out\n", "err\n"));
    assert_eq!(site.a.sh("sleep 60").time_limit(Duration::from_secs(1)).run().status, 124);

    let mut dropped = site.a.sh("sleep 600 & echo $! >pid; echo started; wait").start();
    dropped.wait_for_output("started");
    drop(dropped);
    site.a.wait_until("[[ ! -d /proc/$(<pid) ]]");
}

on_both_fabrics!(plain_tcp_fails_the_lane_proof, jobs_report_their_end_and_leave_no_process);
