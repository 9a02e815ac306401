//! Children that must cost their parent's connections nothing.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use preload_tests::{Fabric, Site, compile, on_both_fabrics};

static STORM: LazyLock<String> =
    LazyLock::new(|| compile("storm", include_str!("storm.c"), &["-pthread"]));
static PRIVILEGES: LazyLock<String> =
    LazyLock::new(|| compile("privileges", include_str!("privileges.c"), &[]));

/// Returns how many of the connections reached a lane.
fn storm(site: &Site, mode: &str, connections: u32, limit: Duration) -> u32 {
    let port = site.free_port();
    let script = |role| format!("{} {role} {} {port} {connections}", *STORM, site.a.address);
    let server = site.a.sh(script("server")).preload().env("RSRUST_MODE", mode);
    let server = server.time_limit(limit).start();
    site.a.wait_for_listener(port);
    let client = site.b.sh(script("client")).preload().env("RSRUST_MODE", mode);
    let on_lanes = client.time_limit(limit).run().quiet_success().trim().parse().expect("a count");
    server.wait().quiet_success();
    assert!(on_lanes > 0, "every connection stayed on TCP");
    on_lanes
}

fn storm_breaks_no_connection(site: &Site) {
    let connections = if site.fabric == Fabric::Shm { 2000 } else { 150 };
    for mode in ["auto", "eager"] {
        storm(site, mode, connections, Duration::from_secs(200));
    }
}

on_both_fabrics!(storm_breaks_no_connection);

#[test]
#[ignore = "runs under --soak"]
fn soak() {
    for (site, connections) in [(Site::shm as fn() -> Site, 100_000), (Site::rdma, 2000)] {
        for mode in ["auto", "eager"] {
            let on_lanes = storm(&site(), mode, connections, Duration::from_secs(1800));
            writeln!(io::stdout(), "{mode}: {on_lanes} of {connections} on lanes").expect("print");
        }
    }
}

#[test]
fn child_without_privileges_can_neither_read_nor_harm() {
    let site = Site::shm();
    for order in ["close-first", "drop-first"] {
        let run = site.a.sh(format!("{} {order}", *PRIVILEGES)).preload().run();
        assert_eq!(run.quiet_success(), "unharmed\n", "{order}");
    }
}
