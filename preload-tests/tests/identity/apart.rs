//! Connections that one end or the other knows by the same addresses. Each must get its own bytes.

use preload_tests::Site;

use crate::network::{Network, PAYLOAD, finish};
use crate::on_every_network;

/// The first connection's server sees the addresses that the second's client does.
fn destination_nat(network: Network) {
    let [port, published, from] = network.ports();
    let _nat =
        network.translate_destinations(&format!("tcp dport {published} redirect to :{port}"));
    network.play("chat", port, &[(from, published), (from, port)]);
}

fn source_nat_swaps_two_ports(network: Network) {
    let [port, one, other] = network.ports();
    let _nat = network.translate_sources(network.client, &[(one, other), (other, one)]);
    let logs = network.on_tcp(2, || network.play("chat", port, &[(one, port), (other, port)]));
    let reason = if network.is_on_one_host() { "unproven" } else { "untrusted-peer" };
    assert!(logs.contains(reason), "{logs}");
}

/// The two preloaded ends agree on all four addresses and on the opening, but each has a plain peer.
fn twins_with_equal_openings(network: Network) {
    let [one, other, from] = network.ports();
    let _nat = network.translate_destinations(&format!(
        "tcp dport {one} redirect to :{other}; tcp dport {other} redirect to :{one}"
    ));
    network.on_tcp(2, || {
        finish([
            network.serve(network.server("chat", one, 1).env("NAME", "x").preload(), one),
            network.serve(network.server("chat", other, 1).env("NAME", "y"), other),
            network.client("chat", &[(from, one)]).env("NAME", "y").preload().start(),
            network.client("chat", &[(from, other)]).env("NAME", "x").start(),
        ])
    });
}

/// Each end sees the other's very address and port, and the same bytes.
fn a_transparent_proxy_is_not_skipped(network: Network) {
    let [port, from, front, back] = network.ports();
    let ([server, _], tcp) = (network.hosts(), if network.is_ipv6() { "TCP6" } else { "TCP4" });
    let _nat = [
        network.translate_destinations(&format!("tcp sport {from} redirect to :{front}")),
        network.translate_sources(network.server, &[(back, from)]),
    ];
    let proxy = format!(
        "socat -r up -R down {tcp}-LISTEN:{front},nodelay {tcp}:{server}:{port},sourceport={back},nodelay
        cat up down | wc -c; rm up down"
    );
    let proxy = network.serve(network.server.sh(proxy), front);
    let logs = network.play("chat", port, &[(from, port)]);
    assert_eq!(proxy.wait().success(), format!("{PAYLOAD}\n"));
    assert!(!logs.contains("lane up"), "{logs}");
}

fn a_reused_port(network: Network) {
    let [port, from] = network.ports();
    network.play("reuse", port, &[(from, port)]);
}

on_every_network!(
    destination_nat,
    source_nat_swaps_two_ports,
    twins_with_equal_openings,
    a_transparent_proxy_is_not_skipped,
    a_reused_port,
);

/// A second user takes root, which the lab's guests always offer.
#[test]
fn a_stranger_cannot_pose_as_a_redirected_server() {
    let site = if rustix::process::geteuid().is_root() { Site::shm() } else { Site::rdma() };
    let network = Network::loopback(&site);
    let _tracking = network.translate_destinations("tcp dport 1 redirect to :2");
    site.a.write_file("stranger.py", include_str!("../fixtures/false_redirection.py"));
    let [port, from] = network.ports();
    let stranger = site.a.sh(format!("python3 stranger.py {from} {port}"));
    let mut stranger = stranger.unprivileged().start();
    stranger.wait_for_output("ready");
    let server = network.serve(network.server("download", port, 1), port);
    finish([network.client("download", &[(from, port)]).preload().start(), server]);
    site.a.sh(": >done").succeed();
    assert_eq!(stranger.wait().success(), "ready\nuntouched\n");
}
