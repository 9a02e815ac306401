//! Our rstream against rdma-core's, which is the one outside judge of the wire protocol.

use std::fmt::Write;

use preload_tests::{Host, Job, Site, built};

const STOCK: &str = "/usr/bin/rstream";

/// Options for both sides, then for the server alone and the client alone.
/// `@4` and `@6` stand for the server's address.
type Case = [&'static str; 3];

const SIZES_AND_MODES: &[Case] = &[
    ["-T b -S 1 -C 500 -I 2", "", "-s @4"],
    ["-T n -S 1000 -C 100 -I 2", "-b @6", "-s @6"],
    ["-T a -S 65537 -C 4 -I 2", "-B 20000", "-s @4 -B 300000"],
    ["-T a -T b -S 64 -C 1 -I 200 -i 0 -k 1", "-b @6", "-f ipv6 -s @6"],
    ["-T b -S 4194304 -C 1", "-B 1048576", "-s @4 -B 32768"],
];

const RESOLVED: &[Case] =
    &[["-T b -T r -S 4096 -C 10", "", "-s @4"], ["-T b -T r -S 4096 -C 10", "-b @6", "-s @6"]];

fn start_server<'a>(host: &'a Host, program: &str, options: &str, port: u16) -> Job<'a> {
    // Both programs print their heading once they listen.
    let mut server = host.sh(format!("exec stdbuf -oL {program} -p {port} {options}")).start();
    server.wait_for_output("usec/xfer");
    server
}

/// The heading, and each row without its measured columns.
fn outline(table: &str) -> String {
    let rows =
        table.lines().filter(|line| !line.starts_with("Keepalive") && !line.starts_with(' '));
    rows.fold(String::new(), |mut outline, line| {
        let kept = if line.starts_with("name") { line } else { &line[..42] };
        writeln!(outline, "{kept} ({} columns)", line.split_whitespace().count()).unwrap();
        outline
    })
}

fn run(site: &Site, [server, client]: [&str; 2], transport: &str, cases: &[Case]) {
    for [both, server_only, client_only] in cases {
        let options = |own| {
            let line = format!("{transport} -T v {both} {own}");
            line.replace("@4", &site.a.address).replace("@6", &site.a.address6)
        };
        let port = site.free_port();
        let listening = start_server(&site.a, server, &options(server_only), port);
        let dialled = site.b.sh(format!("{client} -p {port} {}", options(client_only))).succeed();
        assert!(dialled.lines().count() > 1, "{dialled}");
        assert_eq!(outline(&listening.wait().success()), outline(&dialled));
    }
}

fn in_both_roles(site: &Site, transport: &str, cases: &[Case]) {
    let ours = built("rstream");
    run(site, [&ours, STOCK], transport, cases);
    run(site, [STOCK, &ours], transport, cases);
}

mod loopback {
    use super::*;

    #[test]
    fn sockets() {
        in_both_roles(&Site::shm(), "-T s", SIZES_AND_MODES);
    }

    #[test]
    fn the_default_series() {
        in_both_roles(&Site::shm(), "-T s", &[["-T b", "", "-s @4"]]);
    }

    #[test]
    fn a_forking_server_keeps_the_pattern_across_connections() {
        run(&Site::shm(), [&built("rstream"), STOCK], "-T f", &[["-T b", "", "-s @4"]]);
    }
}

mod rdma {
    use super::*;

    #[test]
    fn rsockets() {
        in_both_roles(&Site::rdma(), "", &[SIZES_AND_MODES, RESOLVED].concat());
    }

    #[test]
    #[ignore = "adds little to the same cases on loopback"]
    fn sockets() {
        in_both_roles(&Site::rdma(), "-T s", &[SIZES_AND_MODES, RESOLVED].concat());
    }

    #[test]
    fn rsockets_between_two_of_ours() {
        let ours = built("rstream");
        run(&Site::rdma(), [&ours, &ours], "", &SIZES_AND_MODES[2..]);
    }

    #[test]
    fn a_killed_peer_is_reported() {
        let (site, ours) = (Site::rdma(), built("rstream"));
        for mode in ["-T b", "-T n"] {
            let (port, options) = (site.free_port(), format!("{mode} -C 1 -I 1000m"));
            let mut server = start_server(&site.a, &ours, &options, port);
            let client =
                site.b.sh(format!("{ours} -s {} -p {port} {options}", site.a.address)).start();
            site.b.wait_until("[[ $(rdma resource show qp) == *'type RC state RTS'* ]]");
            server.signal("KILL");
            let output = client.wait();
            assert!(output.status == 1 && output.stderr.contains("the peer closed"), "{output}");
        }
    }

    #[test]
    fn a_missing_server_is_reported() {
        let site = Site::rdma();
        let line = format!("{} -s {} -p {}", built("rstream"), site.a.address, site.free_port());
        let output = site.b.sh(line).run();
        assert!(output.status == 1 && output.stderr.contains("no rsocket server"), "{output}");
    }
}
