//! One end runs the last release. The differential suite has more such pairs.

use preload_tests::{Command, Fabric, Site, on_both_fabrics};

use crate::stress::{Role, Stage, Stream};

const WRITE_KEY: &str = "umask 077; echo 'a key that both releases hold' >shared.key";

/// A checked two-way stream reaches a lane. Between hosts, both ends prove a key.
fn stream_beside_the_older_release(site: &Site, older: Role) {
    let has_key = site.fabric == Fabric::Rdma;
    if has_key {
        [&site.a, &site.b].into_iter().for_each(|host| drop(host.sh(WRITE_KEY).succeed()));
    }
    let keyed =
        |end| if has_key { Command::env(end, "RSRUST_KEY_FILE", "shared.key") } else { end };
    let stream = Stream::start(
        Stage::new(site),
        older,
        "",
        |end| keyed(end.preload_older()),
        |end| keyed(end.preload()),
    );
    stream.wait_for_path("lane");
    stream.finish();
}

fn older_server(site: &Site) {
    stream_beside_the_older_release(site, Role::Server);
}

fn older_client(site: &Site) {
    stream_beside_the_older_release(site, Role::Client);
}

on_both_fabrics!(older_server, older_client);
