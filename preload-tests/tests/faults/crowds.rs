//! Many lanes on one link. `stress linked` checks every byte, and the path that it took.

use std::time::Duration;

use preload_tests::{Command, Fabric, Job, MIB, Site, built, on_both_fabrics, quote};

use crate::links::{CUT, Damage};
use crate::stress::{Role, Stage, figures};

const USUAL_LIMITS: &str = "ulimit -l 8192 -n 8192";

fn serve<'site>(stage: Stage<'site>, before: &str) -> Job<'site> {
    let before = format!("{USUAL_LIMITS}; {before}");
    stage.command(Role::Server, &before, "echo", "").preload().unprivileged().start()
}

fn client<'site>(stage: Stage<'site>, count: u64, scene: &str) -> Command<'site> {
    let command = stage.command(Role::Client, USUAL_LIMITS, "linked", &format!("{count} {scene}"));
    command.preload().unprivileged()
}

/// Fewer in the lab, where each message is dear.
fn crowd(site: &Site, on_one_host: u64) -> u64 {
    if site.fabric == Fabric::Shm { on_one_host } else { on_one_host / 10 }
}

fn lanes_take_no_resources_of_their_own(site: &Site) {
    let (stage, count) = (Stage::new(site), crowd(site, 2000));
    let _server = serve(stage, "");
    let mut client = client(stage, count, "count").start();
    client.wait_for_output("busy.queue_pairs");

    let report = site.b.sh(format!("{} ss --json", quote(&built("rsrust")))).succeed();
    let links = report.split_once(r#""links":"#).expect("links").1.split('{');
    let lanes = links.filter(|link| link.contains(r#""process":"stress","role":"client""#));
    let lanes = lanes.filter_map(|link| link.split_once(r#""lanes":"#)?.1.split(',').next());
    let most = lanes.map(|lanes| lanes.parse::<u64>().expect("a count")).max();
    assert!(most >= Some(count * 9 / 10), "{most:?} of {count} lanes are on one link");

    site.b.sh(": >stop").succeed();
    let census = figures(&client.wait().success());
    let growth = |name| census[&format!("busy.{name}")] - census[&format!("start.{name}")];
    assert!(growth("descriptors") - count <= 16, "{census:?}");
    assert!(growth("queue_pairs") <= 2 && growth("pinned_kib") <= 4096, "{census:?}");
    // The RDMA libraries have most of these.
    assert!(growth("mappings") <= if site.fabric == Fabric::Shm { 16 } else { 160 }, "{census:?}");
}

fn slow_reader_holds_up_nobody_and_keeps_its_lane(site: &Site) {
    let stage = Stage::new(site);
    let _server = serve(stage, "");
    let by_tcp = figures(&client(stage, 8, "slow-reader").succeed())["slow_by_tcp"];
    assert!(by_tcp < MIB / 10, "{by_tcp} bytes came by TCP");
}

fn empty_pool_gives_way_to_tcp(site: &Site) {
    let stage = Stage::new(site);
    let _server = serve(stage, "export RSRUST_MEMORY=2M");
    let flood = figures(&client(stage, 50, "flood").env("RSRUST_MEMORY", "2M").succeed());
    assert!((MIB..flood["flood"]).contains(&flood["flood_by_tcp"]), "{flood:?}");
}

pub fn every_lane_ends_with_a_killed_peer(site: &Site) {
    let stage = Stage::new(site);
    let mut server = serve(stage, "");
    let mut client = client(stage, crowd(site, 300), "outlive").start();
    client.wait_for_output("linked");
    std::thread::sleep(Duration::from_micros(fastrand::u64(..50_000)));
    server.signal("KILL");
    client.wait().success();
}

on_both_fabrics!(
    lanes_take_no_resources_of_their_own,
    slow_reader_holds_up_nobody_and_keeps_its_lane,
    empty_pool_gives_way_to_tcp,
    every_lane_ends_with_a_killed_peer,
);

pub fn outlast_liars(site: &Site, liars: u64) {
    let stage = Stage::new(site);
    let _server = serve(stage, "");
    let mut honest = client(stage, 20, "stream").start();
    honest.wait_for_output("linked");
    for _ in 0..liars {
        let liar = client(stage, 20, "spoil").run();
        assert!(figures(&liar.stdout).get("spoilt") > Some(&MIB), "{liar}");
    }
    site.b.sh(": >stop").succeed();
    honest.wait().success();
}

#[test]
fn peer_that_spoils_its_link_harms_no_other() {
    outlast_liars(&Site::shm(), 5);
}

pub fn cut_under_a_crowd(site: &Site, times: u64) {
    let stage = Stage::new(site);
    let _server = serve(stage, "");
    let client = client(stage, 30, "stream").start();
    let wait_for =
        |path| site.b.wait_until(&format!("rm {path} 2>/dev/null && sleep 1 && rm {path}"));
    wait_for("lane");
    for role in Role::BOTH.into_iter().cycle().take(times as usize) {
        let damage = Damage::inflict(stage.host(role), CUT);
        wait_for("tcp");
        drop(damage);
        wait_for("lane");
    }
    site.b.sh(": >stop").succeed();
    client.wait().success();
}

mod broken {
    mod rdma {
        #[test]
        fn link_returns_all_its_lanes_to_tcp() {
            crate::crowds::cut_under_a_crowd(&preload_tests::Site::rdma(), 1);
        }
    }
}
