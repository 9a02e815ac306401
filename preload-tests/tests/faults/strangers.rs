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

    /// The client is stopped meanwhile, so that its close of the offer is the last.
    #[test]
    fn an_offer_whose_close_lingers_stalls_no_call() {
        let site = site();
        let stage = Stage::on_loopback(&site);
        let mut stream = Stream::start(stage, Role::Client, "", Command::eager, |plain| plain);
        let name = format!(
            "rsrust/127.0.0.1/{}/127.0.0.1/{}",
            stream.client_port(Role::Client),
            stage.port()
        );
        site.a.write_file("offer.py", include_str!("../fixtures/lingering_offer.py"));
        loop {
            stream.signal(Role::Client, "STOP");
            if site.a.sh(format!("grep {name} /proc/net/unix")).run().status == 0 {
                break;
            }
            stream.signal(Role::Client, "CONT");
        }
        let mut stranger = site.a.sh(format!("python3 offer.py {name}")).unprivileged().start();
        stranger.wait_for_output("offered");
        stream.signal(Role::Client, "CONT");
        stream.wait_for_log(Role::Client, "untrusted-peer");
        stream.wait_for_path("tcp");
        stream.finish_without_a_lane();
    }

    /// Shows that only its user stops the stranger.
    #[test]
    fn the_owner_is_offered_the_lane() {
        assert_eq!(intrude(&site(), Role::Client, false).1["descriptors"], 1);
    }
}

mod rdma {
    use super::*;

    const OWNERS_KEY: Option<&str> = Some("the key of the connection's owner");
    const OTHER_KEY: Option<&str> = Some("a key that another user made up");

    /// The stranger is the library itself, as another user. It has a connection of its own to the
    /// same server port, with the same bytes in it, and is made to believe that it has the owner's ports.
    fn is_refused_at(site: &Site, role: Role, [owners_key, strangers_key]: [Option<&str>; 2]) {
        let stage = Stage::new(site);
        let use_key = |key: Option<&str>, file| match key {
            Some(key) => {
                format!("(umask 077; echo \"{key}\" >{file}); export RSRUST_KEY_FILE={file}")
            }
            None => String::new(),
        };
        let before = use_key(owners_key, "owner.key");
        let mut owner =
            Stream::start(stage, role.other(), &before, Command::preload, |plain| plain);
        let (key, port) = (use_key(strangers_key, "own.key"), owner.client_port(role));
        let call = if role == Role::Client { "getsockname" } else { "getpeername" };
        // An eager end's first question is the one that counts, and a rail's sockets need true answers.
        let lie = format!("--inject={call}:when=1:poke_exit=@arg2=$(printf 0200%04x {port})");
        // Stopped at every call, it would be too slow to leave room for its probe's packet.
        let before = format!("{key}\nstrace -f --seccomp-bpf -o /dev/null --trace={call} {lie} \\");
        let stranger =
            Stream::start(stage, role, &before, |end| end.eager().unprivileged(), |plain| plain);
        owner.wait_for_log(role.other(), "untrusted-peer: authenticate");
        stranger.finish_without_a_lane();
        owner.finish_without_a_lane();
    }

    fn is_refused(role: Role, keys: [Option<&str>; 2]) {
        is_refused_at(&Site::rdma(), role, keys);
    }

    #[test]
    fn another_user_answers_the_knock_first() {
        is_refused_at(&Site::rdma().on_front_end(), Role::Client, [None; 2]);
    }

    #[test]
    fn another_user_knocks_first() {
        is_refused_at(&Site::rdma().on_front_end(), Role::Server, [None; 2]);
    }

    #[test]
    fn another_user_listens_first() {
        is_refused(Role::Client, [None; 2]);
    }

    #[test]
    fn another_user_dials_first() {
        is_refused(Role::Server, [None; 2]);
    }

    #[test]
    fn another_user_listens_with_a_wrong_key() {
        is_refused(Role::Client, [OWNERS_KEY, OTHER_KEY]);
    }

    #[test]
    #[ignore = "slow"]
    fn another_user_listens_without_a_key() {
        is_refused(Role::Client, [OWNERS_KEY, None]);
    }

    #[test]
    #[ignore = "slow"]
    fn another_user_dials_with_a_wrong_key() {
        is_refused(Role::Server, [OWNERS_KEY, OTHER_KEY]);
    }

    #[test]
    fn another_user_dials_without_a_key() {
        is_refused(Role::Server, [OWNERS_KEY, None]);
    }
}
