//! Another user takes a connection's rendezvous address, or dials it.
//!
//! The end that the stranger stands in for runs plain, so the stranger has no race to win.

use preload_tests::{Command, Site};

use crate::stress::{Figures, Role, Stage, Stream, figures};

mod shm {
    use super::*;

    /// A second user takes root, which the lab's guests always offer.
    fn site() -> Site {
        if rustix::process::geteuid().is_root() { Site::shm() } else { Site::rdma_shared() }
    }

    fn intrude(site: &Site, role: Role, as_other_user: bool) -> (Stream<'_>, Figures) {
        let stage = Stage::on_loopback(site);
        let stream = Stream::start(stage, role, "", |plain| plain, Command::preload);
        let stranger = stage.command(role, "", "stranger", &stream.client_port(role));
        let gains = if as_other_user { stranger.unprivileged() } else { stranger }.succeed();
        (stream, figures(&gains))
    }

    fn is_refused(role: Role) {
        let site = site();
        let (mut stream, gains) = intrude(&site, role, true);
        assert_eq!((gains["bytes"], gains["descriptors"]), (0, 0));
        stream.wait_for_log(role.other(), "untrusted-peer: check_owner");
        stream.wait_for_path("tcp");
        stream.finish_without_a_lane();
    }

    #[test]
    fn another_user_listens() {
        is_refused(Role::Client);
    }

    #[test]
    fn another_user_dials() {
        is_refused(Role::Server);
    }

    /// Shows that only its user stops the stranger.
    #[test]
    fn the_owner_is_offered_the_lane() {
        assert_eq!(intrude(&site(), Role::Client, false).1["descriptors"], 1);
    }
}

mod rdma {
    use super::*;

    const OWNERS_KEY: &str = "the key of the connection's owner";
    const OTHER_KEY: &str = "a key that another user made up";

    /// The stranger is the library itself, in a connection of its own to the same server port,
    /// with its RDMA address moved onto the other connection's. Returns both connections.
    fn intrude<'site>(stage: Stage<'site>, role: Role, key: Option<&str>) -> [Stream<'site>; 2] {
        let tamper = stage.build_tamper(role);
        stage
            .host(role.other())
            .sh(format!("umask 077; echo \"{OWNERS_KEY}\" >owner.key"))
            .succeed();
        let keyed = |end: Command<'site>| end.preload().env("RSRUST_KEY_FILE", "owner.key");
        let owner = Stream::start(stage, role, "", |plain| plain, keyed);
        let key = key.map_or_else(String::new, |key| {
            format!("(umask 077; echo \"{key}\" >own.key); export RSRUST_KEY_FILE=own.key")
        });
        let before = format!("{key}\n{tamper}; export RDMA_PORT={}", owner.client_port(role));
        let stranger =
            Stream::start(stage, role, &before, |end| end.preload().unprivileged(), |plain| plain);
        [owner, stranger]
    }

    fn is_refused(role: Role, key: Option<&str>) {
        let site = Site::rdma();
        let [mut owner, stranger] = intrude(Stage::new(&site), role, key);
        owner.wait_for_log(role.other(), "untrusted-peer: authenticate");
        stranger.finish_without_a_lane();
        owner.finish_without_a_lane();
    }

    #[test]
    fn another_user_listens_with_a_wrong_key() {
        is_refused(Role::Client, Some(OTHER_KEY));
    }

    #[test]
    #[ignore = "slow"]
    fn another_user_listens_without_a_key() {
        is_refused(Role::Client, None);
    }

    #[test]
    #[ignore = "slow"]
    fn another_user_dials_with_a_wrong_key() {
        is_refused(Role::Server, Some(OTHER_KEY));
    }

    #[test]
    fn another_user_dials_without_a_key() {
        is_refused(Role::Server, None);
    }
}
