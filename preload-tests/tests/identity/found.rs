//! True peers get a lane with no setting, or say what they could not prove.

use preload_tests::{Command, Host, Payload, Site};

use crate::network::{Change, Network, finish, set};
use crate::on_every_network;

/// Any NAT rule makes the kernel track every connection, and its addresses are then not believed.
fn track(network: Network<'_>) -> Change<'_> {
    network.translate_destinations("tcp dport 1 redirect to :2")
}

fn play_on_a_lane(network: Network, scene: &str) {
    let _tracking = track(network);
    let [port] = network.ports();
    network.on_a_lane(|| network.play(scene, port, &[(0, port)]));
}

fn behind_a_redirection(network: Network) {
    let [port, published] = network.ports();
    let _nat =
        network.translate_destinations(&format!("tcp dport {published} redirect to :{port}"));
    network.on_a_lane(|| network.play("chat", port, &[(0, published)]));
}

fn with_an_mptcp_listener(network: Network) {
    let _mptcp = set(network.server, "net.mptcp.enabled", 1);
    play_on_a_lane(network, "multipath");
}

/// The server has no SYN to look at.
fn with_syn_cookies(network: Network) {
    let _cookies = set(network.server, "net.ipv4.tcp_syncookies", 2);
    play_on_a_lane(network, "chat");
}

fn with_no_tcp_timestamps(network: Network) {
    let _none = set(network.server, "net.ipv4.tcp_timestamps", 0);
    play_on_a_lane(network, "chat");
}

fn no_waiter_sees_a_looped_packet(network: Network) {
    let _cookies = set(network.server, "net.ipv4.tcp_syncookies", 2);
    let _none = set(network.server, "net.ipv4.tcp_timestamps", 0);
    play_on_a_lane(network, "watched");
}

/// Packets that slip in before a probe's spoil what the client works out from it.
fn after_a_probe_that_left_late(network: Network) {
    play_on_a_lane(network, "late");
}

fn between_two_users(network: Network) {
    let [port, published] = network.ports();
    let _nat =
        network.translate_destinations(&format!("tcp dport {published} redirect to :{port}"));
    let mut scenes = vec![("chat", port), ("chat", published)];
    scenes.extend(network.is_on_one_host().then_some(("download", port)));
    for ((scene, to), server_is_unprivileged) in
        scenes.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let [mut server, mut client] =
            [network.server(scene, port, 1), network.client(scene, &[(0, to)])];
        if server_is_unprivileged {
            server = server.unprivileged();
        } else {
            client = client.unprivileged();
        }
        network.on_a_lane(|| {
            finish([network.serve(server.preload(), port), client.preload().start()])
        });
    }
}

/// Only a socket that sends can learn its sequence numbers. In one namespace it has no need to.
fn a_client_that_never_sends(network: Network) {
    let [port] = network.ports();
    let play = || network.play("download", port, &[(0, port)]);
    if network.is_on_one_host() {
        return network.on_a_lane(play);
    }
    let logs = network.on_tcp(1, play);
    assert!(logs.contains("unproven"), "{logs}");
}

/// Whoever held the earlier socket knows the next one's sequence number, so only a key will do.
fn from_a_port_in_time_wait(network: Network) {
    let [port, from] = network.ports();
    let play = || network.play("chat", port, &[(from, port)]);
    network.on_a_lane(play);
    if network.is_on_one_host() {
        return network.on_a_lane(play);
    }
    let logs = network.on_tcp(1, play);
    assert!(logs.contains("unproven"), "{logs}");

    let keyed = |end, host: &Host| Command::preload(end).env("RSRUST_KEY_FILE", host.write_key());
    network.on_a_lane(|| {
        finish([
            network.serve(keyed(network.server("chat", port, 1), network.server), port),
            keyed(network.client("chat", &[(from, port)]), network.client).start(),
        ])
    });
}

on_every_network!(
    from_a_port_in_time_wait,
    behind_a_redirection,
    with_an_mptcp_listener,
    with_syn_cookies,
    with_no_tcp_timestamps,
    no_waiter_sees_a_looped_packet,
    after_a_probe_that_left_late,
    between_two_users,
    a_client_that_never_sends,
);

/// In the lab even on one host: before Linux 6.13 the setting is not a namespace's own.
mod looped_packets_are_forbidden {
    use super::*;

    /// Returns the logs. Root would be let off.
    fn play(network: Network) -> String {
        let _forbidden = set(network.client, "net.core.tstamp_allow_data", 0);
        let [port] = network.ports();
        let server = network.serve(network.server("chat", port, 1).unprivileged().preload(), port);
        finish([network.client("chat", &[(0, port)]).unprivileged().preload().start(), server])
    }

    mod rdma {
        use super::*;

        #[test]
        fn two_hosts_stay_on_tcp() {
            let site = Site::rdma();
            let network = Network::ipv4(&site);
            let logs = network.on_tcp(1, || play(network));
            assert!(logs.contains("unproven"), "{logs}");
        }

        #[test]
        fn one_namespace_needs_none() {
            let site = Site::rdma();
            let network = Network::loopback(&site);
            network.on_a_lane(|| play(network));
        }
    }
}

/// The library never sees the first bytes that these streams carry.
mod unseen_openings {
    use super::*;

    fn reaches_a_lane(receive: &str, send: &str) {
        let site = Site::rdma();
        let (address, port) = (&site.a.address, site.free_port());
        let prelude = "import os, socket\npipe = os.pipe()";
        site.a.write_file(
            "end.py",
            &format!("{prelude}\ns, _ = socket.create_server(('', {port})).accept()\n{receive}"),
        );
        site.b.write_file(
            "end.py",
            &format!("{prelude}\ns = socket.create_connection(('{address}', {port}))\n{send}"),
        );
        let payload = Payload::create(&site.b, 24 << 20);
        let receiver = site.a.sh("python3 -S end.py | cksum").preload().start();
        site.a.wait_for_listener(port);
        let meter = site.meter();
        site.b.sh("python3 -S end.py <payload").preload().succeed();
        assert_eq!(receiver.wait().success(), payload.checksum);
        meter.assert_lane_share(payload.length, 0.5);
    }

    mod rdma {
        use super::*;

        #[test]
        #[ignore = "slow"]
        fn sendfile_and_splice() {
            reaches_a_lane(
                "while os.splice(s.fileno(), 1, 1 << 16): pass",
                "while os.sendfile(s.fileno(), 0, None, 1 << 20): pass",
            );
        }

        #[test]
        #[ignore = "slow"]
        fn a_splice_from_a_pipe() {
            reaches_a_lane(
                "while piece := s.recv(1 << 16): os.write(1, piece)",
                "while left := os.splice(0, pipe[1], 1 << 16):\n  while left: left -= os.splice(pipe[0], s.fileno(), left)",
            );
        }
    }
}
