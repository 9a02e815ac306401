//! Preloaded programs against programs under rdma-core's librspreload, which speak plain rsocket.

use preload_tests::{Command, Host, Job, MIB, Site, built};

const TRANSFER: u64 = 8 * MIB;

fn stock(host: &Host, script: String) -> Command<'_> {
    host.sh(format!("LD_PRELOAD=$(echo /usr/lib/*/rsocket/librspreload.so) exec {script}"))
}

fn ours(host: &Host, port: u16, script: String) -> Command<'_> {
    host.sh(format!("exec {script}")).preload().env("RSRUST_RULES", format!("port={port} stock=on"))
}

fn wait_for_rsocket_listener(host: &Host, port: u16) {
    host.wait_until(&format!("rdma resource show cm_id | grep -q 'LISTEN.*:{port} '"));
}

/// `start` runs a script on the server's host, and then on the client's.
fn iperf<'a>(site: &'a Site, port: u16, start: [&dyn Fn(String) -> Command<'a>; 2]) {
    let mut server = start[0](format!("iperf -s -p {port} -f b")).start();
    wait_for_rsocket_listener(&site.a, port);
    let meter = site.meter();
    start[1](format!("iperf -c {} -p {port} -n {TRANSFER}", site.a.address)).succeed();
    server.wait_for_output("Bytes");
    let report = server.stop().stdout;
    let received = report.split_once(" sec ").and_then(|(_, rest)| rest.split_whitespace().next());
    let received: u64 = received.and_then(|bytes| bytes.parse().ok()).expect(&report);
    assert!(received.abs_diff(TRANSFER) < 1024, "{report}");
    meter.assert_lane_share(TRANSFER, 0.99);
}

/// Starts the fixture's server under our library.
fn serve<'a>(site: &'a Site, port: u16, mode: &str) -> Job<'a> {
    for host in [&site.a, &site.b] {
        host.write_file("peer.py", include_str!("fixtures/stock_peer.py"));
    }
    let mut server = ours(&site.a, port, format!("python3 -u peer.py {mode} :: {port}")).start();
    server.wait_for_output("listening");
    server
}

mod rdma {
    use super::*;

    #[test]
    fn iperf_serves_a_stock_client() {
        let site = Site::rdma();
        let port = site.free_port();
        iperf(
            &site,
            port,
            [&|script| ours(&site.a, port, script), &|script| stock(&site.b, script)],
        );
    }

    #[test]
    fn iperf_reaches_a_stock_server() {
        let site = Site::rdma();
        let port = site.free_port();
        iperf(
            &site,
            port,
            [&|script| stock(&site.a, script), &|script| ours(&site.b, port, script)],
        );
    }

    #[test]
    fn a_nonblocking_client_polls_a_stock_server_over_ipv6() {
        let site = Site::rdma();
        let (port, address) = (site.free_port(), &site.a.address6);
        let options = format!("-T v -S 5000 -C 20 -I 5 -p {port}");
        let server = site.a.sh(format!("/usr/bin/rstream -T b -b {address} {options}")).start();
        wait_for_rsocket_listener(&site.a, port);
        let client = format!("{} -T s -T a -s {address} {options}", built("rstream"));
        assert!(ours(&site.b, port, client).run().quiet_success().contains("custom"));
        server.wait().success();
    }

    #[test]
    fn one_port_serves_both_kinds_with_addresses_half_close_and_death() {
        let site = Site::rdma_shared();
        let (port, a, b) = (site.free_port(), &site.a.address, &site.b.address);
        let server = serve(&site, port, "serve");
        let client = |mode| format!("python3 -u peer.py {mode} {a} {port}");
        assert_eq!(site.b.sh(client("ask")).succeed(), "QUESTION\n");
        assert_eq!(site.b.sh(client("tcp")).succeed(), "QUESTION\n");
        assert_ne!(site.b.sh(client("die")).run().status, 0);
        let served = |end| format!("::ffff:{b} -> ::ffff:{a} {port}: question, {end}\n");
        let expected = ["listening\n", &served("end"), &served("end"), &served("reset")].concat();
        assert_eq!(server.wait().quiet_success(), expected);
    }

    #[test]
    fn an_exec_fails_loudly() {
        let site = Site::rdma_shared();
        let port = site.free_port();
        let server = serve(&site, port, "exec");
        let _client = site.b.sh(format!("python3 peer.py wait {} {port}", site.a.address)).start();
        let stderr = server.wait().stderr;
        assert!(stderr.contains("rsrust: 1 stock rsocket connection(s) reset"), "{stderr}");
        assert!(stderr.contains("Connection reset by peer"), "{stderr}");
    }

    #[test]
    fn without_a_rule_a_stock_client_is_refused() {
        let site = Site::rdma_shared();
        let port = site.free_port();
        let _server = site.a.sh(format!("exec iperf -s -p {port}")).preload().start();
        site.a.wait_for_listener(port);
        // Only its blocking mode prints the errno of the failed connect.
        let client =
            site.b.sh(format!("/usr/bin/rstream -T b -s {} -p {port} -S 1", site.a.address));
        let output = client.run();
        assert!(output.stderr.contains("Connection refused"), "{output}");
    }
}
