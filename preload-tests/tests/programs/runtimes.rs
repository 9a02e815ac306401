//! Event loops of language runtimes. Each client sends its input to an echo server and prints the reply.

use preload_tests::{Payload, Site, on_both_fabrics};

use crate::{LANE_SHARE, PAYLOAD, serve};

fn echo(site: &Site, runtime: &str, file: &str, source: &str) {
    for host in [&site.a, &site.b] {
        host.write_file(file, source);
    }
    let (payload, port) = (Payload::create(&site.b, PAYLOAD / 2), site.free_port());
    let program = format!("{runtime} {file} {} {port}", site.a.address);
    let _server = serve(site, port, format!("{program} server"));
    let meter = site.meter();
    let client = site.b.sh(format!("{program} client <payload | cksum")).preload();
    assert_eq!(client.succeed(), payload.checksum);
    meter.assert_lane_share(2 * payload.length, LANE_SHARE);
}

fn python_asyncio(site: &Site) {
    echo(site, "python3", "echo.py", include_str!("../fixtures/echo.py"));
}

/// Python loads its libuv late, and for that module alone.
fn python_uvloop(site: &Site) {
    let runtime = "python3 -c 'import runpy, sys, uvloop; uvloop.install(); del sys.argv[0]; \
                   runpy.run_path(sys.argv[0], run_name=\"__main__\")'";
    echo(site, runtime, "echo.py", include_str!("../fixtures/echo.py"));
}

fn node_http(site: &Site) {
    echo(site, "node", "echo.js", include_str!("../fixtures/echo.js"));
}

fn java_nio(site: &Site) {
    // Optimising compilation would only slow the lab's emulator down.
    echo(site, "java -XX:TieredStopAtLevel=1", "Echo.java", include_str!("../fixtures/Echo.java"));
}

on_both_fabrics!(
    #[ignore = "slow in the lab"]
    python_asyncio,
    #[ignore = "slow in the lab"]
    python_uvloop,
    #[ignore = "slow in the lab"]
    node_http,
    #[ignore = "slow in the lab"]
    java_nio,
);
