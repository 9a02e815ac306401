//! nginx and haproxy.

use preload_tests::{Fabric, Job, KIB, Payload, Site, on_both_fabrics};

use crate::{LANE_SHARE, PAYLOAD, number_after, serve};

/// Returns the server and the URL of its file `payload`.
fn start_nginx(site: &Site) -> (Job<'_>, String) {
    let port = site.free_port();
    let endpoint = format!("{}:{port}", site.a.address);
    site.a.write_file(
        "nginx.conf",
        &include_str!("../fixtures/nginx.conf").replace("ENDPOINT", &endpoint),
    );
    let server = serve(site, port, "nginx -p $PWD -c nginx.conf -e stderr".into());
    (server, format!("http://{endpoint}/payload"))
}

fn nginx_under_curl(site: &Site) {
    let payload = Payload::create(&site.a, PAYLOAD);
    let (_server, url) = start_nginx(site);
    let meter = site.meter();
    let curl = site.b.sh(format!("curl -fsS --noproxy '*' {url} | cksum")).preload();
    assert_eq!(curl.run().quiet_success(), payload.checksum);
    meter.assert_lane_share(PAYLOAD, LANE_SHARE);
}

fn nginx_under_wrk_across_a_reload(site: &Site) {
    const CONNECTIONS: u64 = 2;
    let payload = Payload::create(&site.a, 256 * KIB);
    let (mut server, url) = start_nginx(site);
    site.b.write_file("check.lua", include_str!("../fixtures/check_bodies.lua"));
    site.b.sh(format!("curl -fsS --noproxy '*' {url} -o expected")).succeed();

    let meter = site.meter();
    let seconds = if site.fabric == Fabric::Shm { 4 } else { 20 };
    let wrk = format!("wrk -t 1 -c {CONNECTIONS} -d {seconds} --timeout 60 -s check.lua {url}");
    let mut wrk = site.b.sh(wrk).preload().start();
    wrk.wait_for_output("under way");
    site.a.sh("kill -HUP $(<nginx.pid)").succeed();
    server.wait_for_output("exited with code 0");
    let report = wrk.wait().success();

    assert_eq!(number_after(&report, "bad responses"), 0, "{report}");
    // A worker that leaves closes its idle connections, and a request may be crossing.
    assert!(number_after(&report, "socket errors") <= CONNECTIONS, "{report}");
    meter.assert_lane_share(number_after(&report, "good responses") * payload.length, LANE_SHARE);
}

/// The proxy is on `a`, and both the client and the back end on `b`.
fn haproxy_with_splice(site: &Site) {
    let payload = Payload::create(&site.b, PAYLOAD / 2);
    let (port, back_port) = (site.free_port(), site.free_port());
    let (front, back) =
        (format!("{}:{port}", site.a.address), format!("{}:{back_port}", site.b.address));
    let config =
        include_str!("../fixtures/haproxy.cfg").replace("FRONT", &front).replace("BACK", &back);
    site.a.write_file("haproxy.cfg", &config);
    // On one host its large splices would go back to TCP by default.
    let mode = if site.fabric == Fabric::Shm { "eager" } else { "auto" };
    let _proxy = serve(site, port, format!("RSRUST_MODE={mode} haproxy -db -f haproxy.cfg"));
    let back_end = site
        .b
        .sh(format!("socat -b 65536 'OPEN:payload!!/dev/null' TCP-LISTEN:{back_port}"))
        .preload()
        .start();
    site.b.wait_for_listener(back_port);

    let meter = site.meter();
    let client =
        site.b.sh(format!("socat -b 65536 -t 60 - TCP:{front},shut-none <<<get | cksum")).preload();
    assert_eq!(client.run().quiet_success(), payload.checksum);
    back_end.wait().quiet_success();
    meter.assert_lane_share(2 * payload.length, LANE_SHARE);
}

on_both_fabrics!(
    nginx_under_curl,
    #[ignore = "slow in the lab"]
    nginx_under_wrk_across_a_reload,
    haproxy_with_splice,
);
