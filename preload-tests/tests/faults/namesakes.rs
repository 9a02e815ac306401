//! NAT and reused ports give two connections the same addresses. They must not share a lane.

use std::sync::LazyLock;

use preload_tests::{Site, built, compile, quote};

static PROGRAM: LazyLock<String> =
    LazyLock::new(|| compile("namesakes", include_str!("namesakes.c"), &[]));
const REDIRECT: &str = "nft 'table inet nat { chain c {
    type nat hook output priority -100; tcp dport 81 redirect to :8081; }; }'";

/// Runs a case plain and preloaded, over IPv4 and IPv6. Returns the summaries.
fn keeps_them_apart(case: &str) -> [String; 2] {
    let run = |launcher: &str, address: &str| {
        let script = format!("{REDIRECT} && {launcher} {} {case} {address}", *PROGRAM);
        let output = Site::shm().a.sh(script).run();
        assert_eq!((output.status, output.stdout.as_str()), (0, "passed\n"), "{output}");
        output.stderr
    };
    ["127.0.0.1", "::1"].map(|address| {
        run("", address);
        run(&format!("{} run --summary", quote(&built("rsrust"))), address)
    })
}

mod shm {
    use super::*;

    #[test]
    fn a_redirected_connection_takes_no_other_clients_lane() {
        for summary in keeps_them_apart("redirected") {
            assert!(summary.contains("translated: "), "{summary}");
        }
    }

    #[test]
    fn an_ended_connection_does_not_take_its_successors_lane() {
        keeps_them_apart("succeeded");
    }
}
