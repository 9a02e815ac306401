//! Connections that have come and gone, each with a lane, leave nothing behind.

use std::time::Duration;

use preload_tests::Site;

use crate::stress::{Role, Stage, figures};

/// The status board, the service's totals and the listener.
const KEPT_DESCRIPTORS: u64 = 3;
/// The allocator's slack.
const KEPT_KIB: u64 = 512;
/// The heap grows by mappings of 64 KiB, and its peak depends on how many lanes end at once.
const KEPT_MAPPINGS: u64 = 2;

fn churn(site: &Site, connections: u64) {
    let stage = Stage::new(site);
    let ends = Role::BOTH.map(|role| {
        let churn = stage.command(role, "", "churn", &connections.to_string());
        churn.preload().time_limit(Duration::from_secs(1200)).start()
    });
    for (role, end) in Role::BOTH.into_iter().zip(ends) {
        // A census waits until the process is down to one thread.
        let census = figures(&end.wait().success());
        println!("{census:?}\n{}", stage.host(role).sh("diff warm.maps end.maps").run().stdout);
        let bounds = [
            ("descriptors", "start", KEPT_DESCRIPTORS),
            ("pinned_kib", "start", 0),
            ("queue_pairs", "start", 0),
            ("descriptors", "warm", 0),
            ("mappings", "warm", KEPT_MAPPINGS),
            ("memory_kib", "warm", KEPT_KIB),
        ];
        for (name, since, slack) in bounds {
            let [before, after] = [since, "end"].map(|moment| census[&format!("{moment}.{name}")]);
            assert!(after <= before + slack, "{name} grew from {before} to {after}");
        }
    }
}

mod shm {
    use super::*;

    #[test]
    fn after_5000_connections() {
        churn(&Site::shm(), 5000);
    }

    #[test]
    #[ignore = "slow"]
    fn after_100_000_connections() {
        churn(&Site::shm(), 100_000);
    }
}

mod rdma {
    use super::*;

    #[test]
    fn after_30_connections() {
        churn(&Site::rdma(), 30);
    }

    #[test]
    #[ignore = "slow"]
    fn after_1000_connections() {
        churn(&Site::rdma(), 1000);
    }
}
