//! iperf, iperf3 and Debian's rstream.

use preload_tests::{MIB, Site, on_both_fabrics};

use crate::{number_after, serve};

const TRANSFER: u64 = 100 * MIB;
const LANE_SHARE: f64 = 0.9;

fn iperf(site: &Site) {
    let (address, port) = (&site.a.address, site.free_port());
    let mut server = serve(site, port, format!("iperf -s -p {port} -f b"));
    let meter = site.meter();
    site.b
        .sh(format!("iperf -c {address} -p {port} -n {TRANSFER}"))
        .preload()
        .run()
        .quiet_success();
    server.wait_for_output("Bytes");
    let received = number_after(&server.stop().stdout, " sec ");
    // Some versions count their own header too.
    assert!(received.abs_diff(TRANSFER) < 1024, "{received}");
    meter.assert_lane_share(TRANSFER, LANE_SHARE);
}

/// Each stream fills TCP's buffers while its lane is set up, so each gets a whole transfer. And as
/// iperf3 writes 1.3 MB between two pauses, a slow set-up costs up to 10 MB, which one more covers.
fn iperf3_with(site: &Site, streams: u64, flags: &str) {
    let (length, flags) = ((streams + 1) * TRANSFER, format!("-P {streams} {flags}"));
    let (address, port) = (&site.a.address, site.free_port());
    let server = serve(site, port, format!("iperf3 -s -1 -p {port}"));
    let meter = site.meter();
    let client = site.b.sh(format!("iperf3 -c {address} -p {port} -n {length} --json {flags}"));
    let report = client.preload().run().quiet_success();
    server.wait().quiet_success();
    let total = |name| number_after(report.split_once(name).expect(&report).1, "\"bytes\"");
    // The receiver stops counting when the sender is done, with some bytes still in buffers.
    let (sent, received) = (total("sum_sent"), total("sum_received"));
    assert!(sent >= length && (length / 2..=sent).contains(&received), "{report}");
    meter.assert_lane_share(received, LANE_SHARE);
}

fn iperf3(site: &Site) {
    iperf3_with(site, 1, "");
}

fn iperf3_reversed(site: &Site) {
    iperf3_with(site, 1, "-R");
}

fn iperf3_on_four_streams(site: &Site) {
    iperf3_with(site, 4, "");
}

/// `-T v` makes both ends check every byte.
fn rstream_with(site: &Site, flags: &str) {
    // A program that spins cannot be paused, so up to 20 MB go by TCP during RDMA's set-up.
    const LENGTH: u64 = 400 * MIB;
    const MESSAGE: u64 = 64 * 1024;
    const MESSAGES_A_TURN: u64 = 50;
    let (turns, port) = (LENGTH / (2 * MESSAGES_A_TURN * MESSAGE), site.free_port());
    let rstream = format!(
        "/usr/bin/rstream -T s -T v {flags} -S {MESSAGE} -C {MESSAGES_A_TURN} -I {turns} -p {port}"
    );
    let server = serve(site, port, rstream.clone());
    let meter = site.meter();
    let client = site.b.sh(format!("{rstream} -s {}", site.a.address)).preload().run();
    for table in [client.quiet_success(), server.wait().quiet_success()] {
        assert_eq!(table.matches(" 400m ").count(), 1, "{table}");
    }
    meter.assert_lane_share(LENGTH, LANE_SHARE);
}

fn rstream(site: &Site) {
    rstream_with(site, "");
}

fn rstream_blocking(site: &Site) {
    rstream_with(site, "-T b");
}

fn rstream_polling(site: &Site) {
    rstream_with(site, "-T a");
}

fn rstream_forking(site: &Site) {
    rstream_with(site, "-T f");
}

on_both_fabrics!(
    iperf,
    iperf3,
    #[ignore = "slow in the lab"]
    iperf3_reversed,
    #[ignore = "slow in the lab"]
    iperf3_on_four_streams,
    #[ignore = "slow in the lab"]
    rstream,
    rstream_blocking,
    #[ignore = "slow in the lab"]
    rstream_polling,
    #[ignore = "slow in the lab"]
    rstream_forking,
);
