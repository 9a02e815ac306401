//! What adapters and real networks do that Soft-RoCE on a cable does not.

mod class;
mod network;
mod options;
mod providers;
mod queues;

use std::sync::LazyLock;

use preload_tests::{Command, Site, built, compile};

use crate::stress::{Role, Stage, Stream};

static WRAPPER: LazyLock<String> =
    LazyLock::new(|| compile("strict", include_str!("strict.c"), &["-shared", "-fPIC"]));

/// The lab, with the library and `strict.c` where any user can load them.
fn strict_site() -> Site {
    let site = Site::rdma();
    let copy = format!("cp {} strict.so; cp {} .", *WRAPPER, built("librsrust.so"));
    let copies = [&site.a, &site.b].map(|host| host.sh(&copy).start());
    copies.into_iter().for_each(|job| drop(job.wait().success()));
    site
}

/// Preloads the library over the provider of that name.
fn strict<'site>(command: Command<'site>, profile: &str) -> Command<'site> {
    command.env("LD_PRELOAD", "./librsrust.so:./strict.so").env("STRICT_PROFILE", profile)
}

fn strict_stream<'site>(site: &'site Site, profile: &str) -> Stream<'site> {
    let end = |command| strict(command, profile);
    Stream::start(Stage::new(site), Role::Server, "", end, end)
}

/// Returns the server's log and the client's.
fn finish_on_an_unbroken_lane(stream: Stream<'_>) -> [String; 2] {
    stream.wait_for_path("lane");
    stream.finish().map(|(_, log)| assert_unbroken(log))
}

fn assert_unbroken(log: String) -> String {
    assert!(log.contains("strict: mtu"), "{log}");
    assert!(!log.contains("violation") && !log.contains("link-failed"), "{log}");
    log
}

/// iperf moves most of its bytes round TCP.
fn iperf(site: &Site, profile: &str) {
    const BYTES: u64 = 30 << 20;
    let (address, port) = (&site.a.address, site.free_port());
    let logged = |command| strict(command, profile).env("RSRUST_LOG", "info");
    let mut server = logged(site.a.sh(format!("iperf -s -p {port}"))).start();
    site.a.wait_for_listener(port);
    let meter = site.meter();
    let client = logged(site.b.sh(format!("iperf -c {address} -p {port} -n {BYTES}"))).run();
    server.wait_for_output("Bytes");
    assert_eq!(client.status, 0, "{client}");
    assert_unbroken(client.stderr);
    assert_unbroken(server.stop().stderr);
    meter.assert_lane_share(BYTES, 0.8);
}
