//! What a program does on RDMA lanes while it, or its peer, is stopped or ending.

use std::sync::LazyLock;

use preload_tests::{Job, Site, compile};

use crate::stress::{Figures, figures};

/// The peer stays stopped until the call is over, so this only tells a wait with a limit from none.
const NO_WAIT_MS: u64 = 4000;

static PROGRAM: LazyLock<String> =
    LazyLock::new(|| compile("scenes", include_str!("scenes.c"), &["-pthread"]));

/// `scenes.c` at both ends, on a lane.
pub struct Scene<'site> {
    site: &'site Site,
    server: Job<'site>,
    client: Job<'site>,
}

impl<'site> Scene<'site> {
    pub fn start(site: &'site Site, scene: &str) -> Self {
        let meeting = format!("{} {} {scene}", site.a.address, site.free_port());
        let mut server = site.a.sh(format!("{} server {meeting}", *PROGRAM)).preload().start();
        server.wait_for_output("listening");
        let mut client = site.b.sh(format!("{} client {meeting}", *PROGRAM)).preload().start();
        client.wait_for_output("on a lane");
        Self { site, server, client }
    }

    fn play(&self) {
        self.site.b.sh(": >go").succeed();
    }

    /// Asserts that each stream ended cleanly. Returns the server's output and the client's figures.
    fn finish(self) -> (String, Figures) {
        (self.server.wait().success(), figures(&self.client.wait().success()))
    }
}

fn with_the_peer_stopped(scene: &str) -> (String, Figures) {
    let site = Site::rdma();
    let mut scene = Scene::start(&site, scene);
    scene.server.signal("STOP");
    scene.play();
    scene.client.wait_for_output("took_ms");
    scene.server.signal("CONT");
    scene.finish()
}

fn does_not_wait_for_a_stopped_peer(scene: &str) {
    let (delivered, client) = with_the_peer_stopped(scene);
    assert!(delivered.contains("afterwards") && client["took_ms"] < NO_WAIT_MS, "{client:?}");
}

mod rdma {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn the_process_ends_with_its_last_thread() {
        let site = Site::rdma();
        let scene = Scene::start(&site, "pthread_exit");
        let began = std::time::Instant::now();
        scene.play();
        assert!(scene.finish().0.contains("received=0"));
        assert!(began.elapsed().as_secs() < 20, "it waited for the lane to fall idle");
    }

    #[test]
    #[ignore = "slow"]
    fn seteuid_with_the_peer_stopped() {
        does_not_wait_for_a_stopped_peer("seteuid");
    }

    #[test]
    #[ignore = "slow"]
    fn system_with_the_peer_stopped() {
        does_not_wait_for_a_stopped_peer("system");
    }

    /// The lane's shortest patience, for a reader that has stalled, is 250 ms.
    #[test]
    #[ignore = "slow"]
    fn a_non_blocking_send_with_the_peer_stopped() {
        let (delivered, client) = with_the_peer_stopped("fill");
        assert_eq!(figures(&delivered)["received"], client["sent"]);
        assert!(client["sent"] > 256 << 10 && client["took_ms"] < 250, "{client:?}");
    }

    /// The sender stops itself, and its service thread with it.
    #[test]
    fn nodelay_holds_nothing_back() {
        let site = Site::rdma();
        let mut scene = Scene::start(&site, "burst");
        scene.play();
        scene.server.wait_for_output("the last");
    }
}
