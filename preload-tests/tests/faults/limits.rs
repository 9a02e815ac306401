//! An ordinary user's limits on locked memory and on descriptors.

use preload_tests::{Fabric, Job, Site, on_both_fabrics};

use crate::stress::{Role, Stage, figures};

const CROWD: u64 = 1000;
const DESCRIPTOR_LIMIT: u64 = 200;
/// What the library may keep for itself when the program runs out.
const SPARE_DESCRIPTORS: u64 = 8;

fn crowd_under_memlock(site: &Site, kib: u32) {
    let (stage, limits) = (Stage::new(site), format!("ulimit -l {kib} -n 4096"));
    let ends = Role::BOTH.map(|role| {
        let crowd = stage.command(role, &limits, "crowd", &CROWD.to_string());
        crowd.preload().unprivileged().env("RSRUST_LOG", "debug").start()
    });
    let outputs = ends.map(Job::wait);
    let lanes = outputs[0].stderr.matches("lane up").count();
    println!("{lanes} lanes");
    // The whole crowd shares one link, whose two rings can be as small as 16 KiB.
    let has_enough = site.fabric == Fabric::Shm || kib >= 64;
    let has_run_out = outputs.iter().any(|output| output.stderr.contains("memlock: reg_mr"));
    assert!(lanes > 0 || !has_enough, "{}", outputs[0]);
    assert_eq!(has_run_out, !has_enough, "{}", outputs[0]);
    for output in outputs {
        assert_eq!(figures(&output.success())["connections"], CROWD);
    }
}

fn crowd_without_locked_memory(site: &Site) {
    crowd_under_memlock(site, 0);
}

fn crowd_with_64_kib_locked(site: &Site) {
    crowd_under_memlock(site, 64);
}

fn crowd_with_8_mib_locked(site: &Site) {
    crowd_under_memlock(site, 8 << 10);
}

fn connections_until_emfile(stage: Stage<'_>, limited: Role, preloaded: bool) -> u64 {
    let stage = stage.with_new_port();
    let fill =
        |role, before| stage.command(role, before, "fill", "").preload_if(preloaded).unprivileged();
    let _peer = fill(limited.other(), "").start();
    let limit = format!("ulimit -n {DESCRIPTOR_LIMIT}");
    let reached = figures(&fill(limited, &limit).succeed());
    assert_eq!(reached["errno"], libc::EMFILE as u64);
    reached["connections"]
}

fn descriptor_limit_allows_nearly_as_many_as_tcp(site: &Site) {
    let stage = Stage::new(site);
    for role in Role::BOTH {
        let [plain, preloaded] =
            [false, true].map(|preloaded| connections_until_emfile(stage, role, preloaded));
        println!("{role:?}: {preloaded} connections, and {plain} on TCP");
        assert!(preloaded + SPARE_DESCRIPTORS >= plain, "{role:?}: {preloaded} against {plain}");
    }
}

on_both_fabrics!(
    #[ignore = "slow"]
    crowd_without_locked_memory,
    #[ignore = "slow"]
    crowd_with_64_kib_locked,
    #[ignore = "slow"]
    crowd_with_8_mib_locked,
    #[ignore = "slow"]
    descriptor_limit_allows_nearly_as_many_as_tcp,
);
