//! `RSRUST_MODE=observe`.

use preload_tests::{Command, Site, built, on_both_fabrics, quote};

use crate::stream::Server;
use crate::{json, report};

fn observing(command: Command<'_>) -> Command<'_> {
    command.preload().env("RSRUST_MODE", "observe")
}

fn a_connection_stays_on_tcp_and_is_said_to_be_eligible(site: &Site) {
    let server = Server::start(site);
    let client = server.connect_as(observing);
    client.run_on();
    client.assert_on_tcp();
    let ss = report(&site.b, &format!("ss --port {}", server.port));
    let mut ends = ss["connections"].as_array().expect("a list").iter();
    let end = ends.find(|end| end["role"] == "client").expect("a client");
    assert_eq!(end["reason"], "observed");
    assert_eq!(ss["forecasts"][end["pid"].to_string()]["connections"], 1, "{ss}");
    client.finish();
}

on_both_fabrics!(a_connection_stays_on_tcp_and_is_said_to_be_eligible);

/// `work` is Python that runs before each round trip.
fn time_share(site: &Site, work: &str) -> f64 {
    let server = Server::start(site);
    let client = format!(
        "import socket
stream = socket.create_connection(('127.0.0.1', {}))
for _ in range(20000):
    {work}
    stream.send(b'?')
    stream.recv(1)",
        server.port
    );
    let run =
        format!("{} run --mode observe --json python3 -c {}", built("rsrust"), quote(&client));
    let summary = json(&site.b.sh(run).run().stderr);
    assert_eq!(summary["paths"]["shm"]["connections"], 0);
    summary["forecast"]["time_share"].as_f64().expect("a share")
}

#[test]
fn a_program_that_computes_is_promised_less_than_one_that_only_talks() {
    let site = Site::shm();
    let (talking, computing) = (time_share(&site, "pass"), time_share(&site, "sum(range(20000))"));
    assert!(computing > 0.0 && 2.0 * computing < talking, "{computing} and {talking}");
}

#[test]
fn a_connection_that_could_have_no_lane_says_why() {
    let site = Site::shm();
    let server = Server::start(&site);
    let client = server.connect_as(|it| observing(it).env("RSRUST_FABRIC", "rdma"));
    client.run_on();
    let ss = report(&site.b, &format!("ss --port {}", server.port)).to_string();
    assert!(ss.contains(r#""reason":"fabric-off""#) && !ss.contains("observed"), "{ss}");
    client.finish();
}
