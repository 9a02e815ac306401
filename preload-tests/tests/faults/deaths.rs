//! A peer is killed or stopped at seeded random moments. `stress survive` holds the checks.

use std::time::Duration;

use preload_tests::{Fabric, Site, on_both_fabrics};

use crate::stress::{Figures, Role, Stage, figures};

pub fn outlive(site: &Site, victim: Role, first_seed: u64, faults: u64) -> Figures {
    let (stage, control) = (Stage::new(site), site.free_port());
    let start = |role, command, arguments: String| {
        let command = stage.command(role, "", command, &arguments).preload();
        let limit = Duration::from_secs(120 + 10 * faults);
        command.env("RSRUST_RULES", format!("port={control} mode=off")).time_limit(limit).start()
    };
    let warden = start(victim, "warden", control.to_string());
    let survivor = start(victim.other(), "survive", format!("{control} {first_seed} {faults}"));
    let figures = figures(&survivor.wait().success());
    warden.wait().success();
    assert_eq!(figures["faults"], faults);
    figures
}

fn outlive_a_few(site: &Site, victim: Role, first_seed: u64) {
    let faults = if site.fabric == Fabric::Shm { 60 } else { 6 };
    println!("{:?}", outlive(site, victim, first_seed, faults));
}

fn client_is_killed_or_stopped(site: &Site) {
    outlive_a_few(site, Role::Client, 0);
}

fn server_is_killed_or_stopped(site: &Site) {
    outlive_a_few(site, Role::Server, 100);
}

on_both_fabrics!(client_is_killed_or_stopped, server_is_killed_or_stopped);
