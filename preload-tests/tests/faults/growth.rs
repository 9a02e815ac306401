//! A process that fails to get an RDMA lane again and again does not grow.

use std::sync::LazyLock;
use std::time::Duration;

use preload_tests::{Site, compile};

use crate::stress::figures;

static PROGRAM: LazyLock<String> =
    LazyLock::new(|| compile("growth", include_str!("growth.c"), &["-rdynamic"]));

/// What each may grow by. malloc counts the blocks that it keeps for a thread as in use.
const SLACK: [(&str, u64); 5] = [
    ("threads", 0),
    ("descriptors", 0),
    ("mappings", 0),
    ("memory_kib", 128),
    ("malloc_bytes", 2048),
];

fn fail(function: &str, failures: u64, failures_a_load: u64) {
    let site = Site::rdma_shared();
    let arguments = format!("{} {function} {failures} {failures_a_load}", site.a.address);
    let program = site.a.sh(format!("{} {arguments}", *PROGRAM)).eager();
    let program = program.env("RSRUST_FABRIC", "rdma").env("RSRUST_KEY_FILE", site.a.write_key());
    let census = figures(&program.time_limit(Duration::from_secs(1200)).succeed());
    println!("{census:?}");
    let growth =
        |name| census[&format!("end.{name}")].saturating_sub(census[&format!("warm.{name}")]);
    assert!(growth("failures") >= failures && growth("loads") >= failures / failures_a_load);
    for (name, slack) in SLACK {
        assert!(growth(name) <= slack, "{name} grew by {}", growth(name));
    }
}

mod rdma {
    use super::*;

    #[test]
    fn no_growth_when_listening_fails() {
        fail("rdma_listen", 50, 1);
    }

    #[test]
    fn no_growth_when_librdmacm_opens_a_device_in_vain() {
        fail("ibv_alloc_pd", 20, 1);
    }

    #[test]
    #[ignore = "slow"]
    fn no_growth_after_10_000_failures() {
        fail("rdma_listen", 10_000, 20);
    }
}
