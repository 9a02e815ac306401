//! What an operator's controls, and a socket's own limits, do to a connection that has a lane.

mod protection;

use std::sync::LazyLock;

use preload_tests::{Fabric, Job, Site, compile, on_both_fabrics};

static PEER: LazyLock<String> = LazyLock::new(|| compile("limits", include_str!("peer.c"), &[]));

/// The server and the client of a case in `peer.c`.
fn start<'site>(site: &'site Site, port: u16, case: &str, preloaded: bool) -> [Job<'site>; 2] {
    let meeting = format!("{} {port} {case}", site.a.address);
    let server = site.a.sh(format!("{} server {meeting}", *PEER)).preload_if(preloaded).start();
    site.a.wait_for_listener(port);
    let lane = if preloaded { "LANE=1" } else { "" };
    let client = site.b.sh(format!("{lane} {} client {meeting}", *PEER)).preload_if(preloaded);
    [server, client.start()]
}

fn run(site: &Site, port: u16, case: &str, preloaded: bool) {
    let [_server, client] = start(site, port, case, preloaded);
    assert_eq!(client.wait().success(), "passed\n", "preloaded: {preloaded}");
}

/// Plain TCP is the oracle. It is the same on both fabrics, so it runs on the faster.
fn passes_with(site: &Site, case: &str, prepare: impl Fn(u16)) {
    let plain = (site.fabric == Fabric::Shm).then_some(false);
    for preloaded in plain.into_iter().chain([true]) {
        let port = site.free_port();
        prepare(port);
        run(site, port, case, preloaded);
    }
}

fn behind_a_forgetful_firewall(site: &Site, case: &str) {
    const TIMEOUT: &str = "/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established";
    let add_firewall = |port| {
        let rules = format!(
            "table ip firewall {{ chain c {{ type filter hook input priority 0;
            ct state established accept; tcp flags syn / syn,ack accept;
            tcp sport {port} drop; tcp dport {port} drop; }}; }}"
        );
        site.b.sh(format!("nft '{rules}'; echo 2 >{TIMEOUT}")).succeed();
    };
    passes_with(site, case, add_firewall);
    site.b.sh(format!("nft delete table ip firewall; echo 432000 >{TIMEOUT}")).succeed();
}

fn close_passes_a_firewall(site: &Site) {
    behind_a_forgetful_firewall(site, "close_passes_a_firewall");
}

fn overflow_passes_a_firewall(site: &Site) {
    behind_a_forgetful_firewall(site, "overflow_passes_a_firewall");
}

macro_rules! cases {
    ($($case:ident),+) => {$(
        fn $case(site: &Site) {
            passes_with(site, stringify!($case), |_| ());
        }
    )+};
}

cases!(
    requests_are_dropped,
    replies_are_dropped,
    one_way_stream_is_dropped,
    is_killed,
    idle_connection_is_silent,
    user_timeout_ends_a_cut_connection,
    user_timeout_ends_a_cut_wait_for_replies,
    user_timeout_ends_a_wait_on_a_stuck_reader,
    user_timeout_holds_after_bulk,
    send_buffer_bounds_the_queue,
    low_water_mark_bounds_a_live_lane,
    pacing_holds_until_it_is_lifted,
    listener_is_paced
);

on_both_fabrics!(
    requests_are_dropped,
    replies_are_dropped,
    one_way_stream_is_dropped,
    is_killed,
    close_passes_a_firewall,
    overflow_passes_a_firewall,
    idle_connection_is_silent,
    user_timeout_ends_a_cut_connection,
    user_timeout_ends_a_cut_wait_for_replies,
    user_timeout_ends_a_wait_on_a_stuck_reader,
    user_timeout_holds_after_bulk,
    send_buffer_bounds_the_queue,
    low_water_mark_bounds_a_live_lane,
    pacing_holds_until_it_is_lifted,
    listener_is_paced
);
