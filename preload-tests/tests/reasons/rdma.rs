//! The reasons that arise between two hosts.

use preload_tests::{Site, compile, quote};

use crate::chat::{End, Summaries, chat};

const ROUNDS: u32 = 100;

fn with_client(client: End<'_>) -> Summaries {
    chat(&Site::rdma(), ROUNDS, client, End::USUAL)
}

#[test]
fn no_device() {
    let under = r#"unshare --mount sh -c 'mount -t tmpfs none /sys/class && exec "$@"' sh"#;
    let ends = with_client(End { under, ..End::USUAL });
    ends.client.blames("no-device", "cannot use any RDMA device", "rsrust doctor");
    ends.server.blames_silence();
}

/// The client's address is a public one, on an interface that has no RDMA device. It may not take a
/// rail, or it would wait for a call there.
#[test]
fn no_route() {
    let client = "export RSRUST_RAILS=off
        ip address add 203.0.113.2/32 dev lo
        ip route add 192.0.2.1 dev eth0 src 203.0.113.2
        trap 'ip route del 192.0.2.1; ip address del 203.0.113.2/32 dev lo' EXIT";
    let server = "ip route add 203.0.113.2 via 192.0.2.2
        trap 'ip route del 203.0.113.2' EXIT";
    let ends = chat(&Site::rdma(), ROUNDS, End::after(client), End::after(server));
    ends.client.blames("no-route", "No RDMA network that may be used", "rsrust doctor HOST");
    ends.server.blames("no-route", "a public address", "dial_public=on");
}

#[test]
fn memlock() {
    let under = "setpriv --bounding-set -ipc_lock";
    let ends = with_client(End { under, ..End::after("ulimit -l 36") });
    ends.client.blames("memlock", "limit 36 KiB", "ulimit -l");
    ends.server.blames_the_peer();
}

/// Soft-RoCE has no such limit, so registration is made to fail.
#[test]
fn device_limit() {
    let site = Site::rdma();
    let tamper = compile("tamper", include_str!("../faults/tamper.c"), &["-shared", "-fPIC"]);
    site.b.sh(format!("cp {} tamper.so", quote(&tamper))).succeed();
    let refuse =
        "export LD_PRELOAD=$PWD/tamper.so FAIL_FUNCTION=ibv_reg_mr FAIL_ERRNO=12 FAIL_RESULT=0";
    let ends = chat(&site, ROUNDS, End::after(refuse), End::USUAL);
    ends.client.blames("device-limit", "The adapter refused", "--register");
    ends.server.blames_the_peer();
}

/// A new lane comes at once, so the server has no loss worth telling.
#[test]
fn credentials() {
    let ends = with_client(End::doing(ROUNDS / 2, "os.seteuid(65534); os.seteuid(0)"));
    ends.client.mentions("credentials", "changed its user", "as the new user");
}

#[test]
fn link_failed() {
    let before = "trap 'tc filter del dev eth0 ingress pref 5' EXIT";
    let cut = "os.system('tc filter add dev eth0 ingress pref 5 protocol ip u32 \
        match ip protocol 17 0xff match ip dport 4791 0xffff action drop')";
    let ends = with_client(End { before, ..End::doing(ROUNDS / 2, cut) });
    for end in [ends.client, ends.server] {
        end.mentions("link-failed", "The RDMA link failed", "Check the port");
    }
}
