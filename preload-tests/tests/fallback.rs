//! Programs work whatever the peer and the settings: over TCP, where no lane is possible or allowed.

use preload_tests::{Download, Fabric, MIB, Payload, Setup, Site, on_both_fabrics};

const SMALL: u64 = 4 * MIB;

/// Long enough that setting a lane up is a small part of it.
const LARGE: u64 = 32 * MIB;

const PLAIN: Setup = &|end| end;
const EAGER: Setup = &|end| end.eager();
const REQUIRE: Setup = &|end| end.preload().env("RSRUST_MODE", "require");

fn assert_works_over_tcp(site: &Site, server: Setup, client: Setup) {
    Download::run(site, SMALL, server, client).quiet_success().assert_all_on_tcp(SMALL);
}

fn only_the_server_preloaded(site: &Site) {
    assert_works_over_tcp(site, EAGER, PLAIN);
}

fn only_the_client_preloaded(site: &Site) {
    assert_works_over_tcp(site, PLAIN, EAGER);
}

fn mode_off_at_one_end(site: &Site) {
    assert_works_over_tcp(site, &|end| end.preload().env("RSRUST_MODE", "off"), EAGER);
}

fn only_the_other_fabric_allowed(site: &Site) {
    let other = if site.fabric == Fabric::Shm { "rdma" } else { "shm" };
    let setup: Setup = &|end| end.eager().env("RSRUST_FABRIC", other);
    assert_works_over_tcp(site, setup, setup);
}

fn no_rdma_libraries(site: &Site) {
    // The loader stops at these empty files, so `dlopen` fails as if nothing were installed.
    for host in [&site.a, &site.b] {
        host.sh("touch libibverbs.so libibverbs.so.1 librdmacm.so librdmacm.so.1").succeed();
    }
    let setup: Setup = &|end| end.eager().env("LD_LIBRARY_PATH", ".");
    match site.fabric {
        Fabric::Shm => {
            Download::run(site, LARGE, setup, setup).quiet_success().assert_lane_share(LARGE, 0.8)
        }
        Fabric::Rdma => assert_works_over_tcp(site, setup, setup),
    }
}

/// An echo server would send back any greeting that the library put on the connection.
fn plain_echo_server_sees_only_the_payload(site: &Site) {
    let (payload, port) = (Payload::create(&site.b, SMALL), site.free_port());
    let server =
        site.a.sh(format!("socat -t 60 TCP-LISTEN:{port} SYSTEM:'tee seen'; cksum <seen")).start();
    site.a.wait_for_listener(port);
    let client = site.b.sh(format!("socat -t 60 - TCP:{}:{port} <payload | cksum", site.a.address));
    assert_eq!(client.eager().run().quiet_success(), payload.checksum);
    assert_eq!(server.wait().success(), payload.checksum);
}

/// Debian's busybox-static ignores `LD_PRELOAD`, as Go programs do.
fn static_peer_in_either_role(site: &Site) {
    let (payload, address) = (Payload::create(&site.a, SMALL), &site.a.address);
    let roles = [
        ("busybox nc -l -p PORT -e cat payload", "socat -u TCP:HOST:PORT -"),
        ("socat -u OPEN:payload TCP-LISTEN:PORT", "busybox nc HOST PORT -e sh -c 'cat >&3' 3>&1"),
    ];
    for (send, receive) in roles {
        let port = site.free_port();
        let fill_in =
            |script: &str| script.replace("HOST", address).replace("PORT", &port.to_string());
        let server = site.a.sh(fill_in(send)).eager().start();
        site.a.wait_for_listener(port);
        let client = site.b.sh(fill_in(receive) + " | cksum").eager();
        assert_eq!(client.run().quiet_success(), payload.checksum);
        server.wait().quiet_success();
    }
}

fn the_receiver_has_the_smallest_ring(site: &Site) {
    let small: Setup = &|end| end.eager().env("RSRUST_RING_SIZE", "16k");
    Download::run(site, LARGE, EAGER, small).quiet_success().assert_lane_share(LARGE, 0.8);
}

fn require_mode_gets_a_lane(site: &Site) {
    Download::run(site, LARGE, REQUIRE, REQUIRE).quiet_success().assert_lane_share(LARGE, 0.9);
}

fn require_mode_fails_against_a_plain_peer(site: &Site) {
    let Download { client, .. } = Download::run(site, SMALL, PLAIN, REQUIRE);
    let our_lines = client.stderr.lines().filter(|line| !line.contains(" socat[")).count();
    assert!(client.status == 1 && our_lines == 1, "{client}");
}

on_both_fabrics!(
    only_the_server_preloaded,
    only_the_client_preloaded,
    #[ignore = "slow in the lab"]
    mode_off_at_one_end,
    only_the_other_fabric_allowed,
    no_rdma_libraries,
    #[ignore = "slow in the lab"]
    plain_echo_server_sees_only_the_payload,
    #[ignore = "slow in the lab"]
    static_peer_in_either_role,
    the_receiver_has_the_smallest_ring,
    require_mode_gets_a_lane,
    require_mode_fails_against_a_plain_peer,
);

/// Even one that fails makes a socket, which slows TCP's bulk for a while.
#[test]
fn a_client_does_not_look_for_a_call_by_accepting() {
    let site = Site::shm();
    let (payload, port) = (Payload::create(&site.a, SMALL), site.free_port());
    let server = site.a.sh(format!("socat -u TCP-LISTEN:{port} - | cksum")).start();
    site.a.wait_for_listener(port);
    let library = preload_tests::built("librsrust.so");
    let tracer = format!("strace -qq -o trace --trace=listen,accept4 -E LD_PRELOAD={library}");
    site.a.sh(format!("{tracer} socat -u OPEN:payload TCP:127.0.0.1:{port}")).succeed();
    assert_eq!(server.wait().success(), payload.checksum);

    // One empties the listener as it is closed.
    let trace = site.a.sh("cat trace").succeed();
    let [listens, accepts] = ["listen(", "accept4("].map(|call| trace.matches(call).count());
    assert!(listens > 0 && accepts <= listens, "{trace}");
}

#[test]
fn bad_setting_gets_one_line_and_tcp() {
    let site = Site::shm();
    for (variable, accepted) in
        [("RSRUST_MODE", "eager"), ("RSRUST_FABRIC", "shm"), ("RSRUST_LOG", "info")]
    {
        let setup: Setup = &|end| end.preload().env(variable, "nonsense");
        let Download { server, client, meter, payload } = Download::run(&site, SMALL, EAGER, setup);
        let complaint = &client.stderr;
        assert!(complaint.lines().count() == 1, "{client}");
        assert!(complaint.contains(variable) && complaint.contains(accepted), "{client}");
        assert_eq!(client.success(), payload.checksum);
        server.quiet_success();
        meter.assert_all_on_tcp(SMALL);
    }
}
