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

mod keyless {
    use super::*;

    fn start<'site>(site: &'site Site, older: Role, trust: &str) -> Stream<'site> {
        let current = |end| Command::preload(end).env("RSRUST_TRUST_HOSTS", trust);
        Stream::start(Stage::new(site), older, "", Command::preload_older, current)
    }

    mod rdma {
        use super::*;

        #[test]
        fn an_older_peer_stays_on_tcp() {
            let site = Site::rdma();
            for older in Role::BOTH {
                let mut stream = start(&site, older, "off");
                stream.wait_for_log(older.other(), "peer-version");
                stream.finish_without_a_lane();
            }
        }

        #[test]
        #[ignore = "slow"]
        fn an_older_peer_gets_a_lane_between_trusted_hosts() {
            let site = Site::rdma();
            for older in Role::BOTH {
                let stream = start(&site, older, "on");
                stream.wait_for_path("lane");
                stream.finish();
            }
        }
    }
}
