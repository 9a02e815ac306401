//! The manual's recipe for nginx, whose binary upgrade clears the environment.

use preload_tests::{MIB, Payload, Site};

use crate::{recipe, rsrust, words};

#[test]
fn nginx_keeps_the_library_and_its_settings() {
    let site = Site::shm();
    let (payload, port) = (Payload::create(&site.a, 48 * MIB), site.free_port());
    let settings = include_str!("../fixtures/nginx.conf")
        .replace("daemon off;", recipe("nginx"))
        .replace("error_log stderr", "error_log log")
        .replace("ENDPOINT", &format!("127.0.0.1:{port}"));
    site.a.write_file("nginx.conf", &settings);
    site.a.write_file("settings", "spin = 7us");
    // The script's process group is killed at its end, so the daemon must have left that by then.
    let start = "/usr/sbin/nginx -p $PWD -c nginx.conf -e log
        until [[ -s nginx.pid && $(cut -d' ' -f6 /proc/$(<nginx.pid)/stat) == $(<nginx.pid) ]]; do sleep 0.01; done";
    let start = site.a.sh(start).preload();
    start.env("RSRUST_CONFIG", format!("{}/settings", site.a.folder)).succeed();

    site.a.sh("kill -USR2 $(<nginx.pid)").succeed();
    site.a.wait_until("[[ -s nginx.pid.oldbin && -s nginx.pid ]]");
    site.a.sh("kill -QUIT $(<nginx.pid.oldbin)").succeed();
    site.a.wait_until("[[ ! -e nginx.pid.oldbin ]]");

    let meter = site.meter();
    let curl = format!("curl -fsS --noproxy '*' http://127.0.0.1:{port}/payload | cksum");
    assert_eq!(site.b.sh(curl).preload().succeed(), payload.checksum);
    meter.assert_lane_share(payload.length, 0.8);
    let findings = words(&rsrust(&site.a, "doctor --pid $(<nginx.pid)").succeed());
    assert!(findings.contains("7us"), "{findings}");
}
