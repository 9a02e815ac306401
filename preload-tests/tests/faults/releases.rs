//! One end runs the last release, whose lanes are of another version.

use preload_tests::{Command, Site, on_both_fabrics};

use crate::stress::{Role, Stage, Stream};

/// Each setting gave that release a lane.
fn stays_on_tcp(site: &Site, older: Role) {
    let keys = [site.a.write_key(), site.b.write_key()];
    for has_key in [false, true] {
        let set = |end, role: Role| match has_key {
            true => Command::env(end, "RSRUST_KEY_FILE", &keys[role as usize]),
            false => end.env("RSRUST_TRUST_HOSTS", "on"),
        };
        let mut stream = Stream::start(
            Stage::new(site),
            older,
            "",
            |end| set(end.preload_older(), older),
            |end| set(end.preload(), older.other()),
        );
        stream.wait_for_log(older.other(), "peer-version");
        stream.wait_for_path("tcp");
        let (_, log) = &stream.finish()[older.other() as usize];
        assert!(!log.contains("lane up"), "{log}");
    }
}

fn older_server(site: &Site) {
    stays_on_tcp(site, Role::Server);
}

fn older_client(site: &Site) {
    stays_on_tcp(site, Role::Client);
}

on_both_fabrics!(older_server, older_client);
