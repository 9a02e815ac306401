//! Queues that stop without failing a request, and the interrupts of those that work.

use std::collections::BTreeSet;
use std::time::Instant;

use super::{strict, strict_site};
use crate::stress::{Role, Stage, Stream};

/// The lane must be given up with no byte lost, and the next one must work.
fn survives(fault: &str, errno: &str) -> String {
    let site = strict_site();
    let end = |command| strict(command, "mlx4");
    let faulty = |command| end(command).env("STRICT_FAULT", fault);
    let mut stream = Stream::start(Stage::new(&site), Role::Client, "", faulty, end);
    stream.wait_for_log(
        Role::Client,
        &format!("carrying on over TCP: link-failed: complete: {errno}"),
    );
    stream.wait_for_path("lane");
    let [_, (_, log)] = stream.finish();
    log
}

mod rdma {
    use super::*;

    /// The pause after the sixth break is 8 s.
    #[test]
    #[ignore = "slow"]
    fn a_lane_that_keeps_breaking_backs_off() {
        let site = strict_site();
        let end = |command| strict(command, "mlx4");
        let faulty = |command| {
            end(command).env("STRICT_FAULT", "cq_error_always").env("RSRUST_LOG_FILE", "log")
        };
        let stream = Stream::start(Stage::new(&site), Role::Client, "", faulty, end);
        let wait_for =
            |count, text| site.b.wait_until(&format!("(($(grep -c '{text}' log) >= {count}))"));
        wait_for(6, "carrying on over TCP");
        let began = Instant::now();
        wait_for(7, "lane up");
        assert!(began.elapsed().as_secs() >= 6, "{:?}", began.elapsed());
        stream.finish();
    }

    #[test]
    #[ignore = "slow"]
    fn a_queue_pair_falls_silent() {
        survives("stall", "Connection timed out");
    }

    #[test]
    #[ignore = "slow"]
    fn the_device_fails() {
        assert!(survives("device_fatal", "").contains("event acknowledged"));
    }

    #[test]
    fn the_port_goes_down() {
        assert!(survives("port_down", "").contains("event acknowledged"));
    }

    #[test]
    fn a_failed_completion_is_told_in_the_adapters_words() {
        let log = survives("vendor_error", "");
        assert!(log.contains("REM_ACCESS_ERR") && log.contains("0x88"), "{log}");
    }

    #[test]
    #[ignore = "slow"]
    fn a_completion_queue_overruns() {
        assert!(survives("cq_error", "Connection reset").contains("event acknowledged"));
    }

    #[test]
    #[ignore = "slow"]
    fn links_take_the_vectors_in_turn() {
        const LINKS: usize = 8;
        let site = strict_site();
        let stage = Stage::new(&site);
        let server = strict(stage.command(Role::Server, "", "echo", ""), "mlx4").start();
        let _clients = [(); LINKS].map(|()| {
            let client = stage.command(Role::Client, "", "linked", "1 count");
            let mut client = strict(client, "mlx4").start();
            client.wait_for_output("linked");
            client
        });
        let log = server.stop().stderr;
        let vectors: BTreeSet<_> = log.lines().filter(|line| line.contains(" vector ")).collect();
        assert_eq!(vectors.len(), LINKS, "{log}");
    }
}
