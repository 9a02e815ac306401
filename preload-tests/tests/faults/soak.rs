//! Many faults in a row. `RSRUST_TEST_FAULTS` says how many, and `RSRUST_TEST_SEED` which.

use std::io::{self, Write};
use std::time::Instant;

use preload_tests::Site;

use crate::stress::Role;
use crate::{crowds, deaths, links};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Bypasses the test harness, which would keep the figures of a passing test to itself.
fn report(what: &str, start: Instant, figures: impl std::fmt::Debug) {
    writeln!(io::stdout(), "{what}, after {:.0?}: {figures:?}", start.elapsed()).expect("print");
}

#[test]
#[ignore = "runs under --soak"]
fn soak() {
    let (faults, mut seed) =
        (setting("RSRUST_TEST_FAULTS", 1000), setting("RSRUST_TEST_SEED", 1000));
    let (cuts, deaths_in_lab) = (faults / 100, faults / 25);
    let start = Instant::now();
    let sites: [(fn() -> Site, u64); 2] =
        [(Site::shm, faults - cuts - deaths_in_lab), (Site::rdma, deaths_in_lab)];
    for (site, count) in sites {
        let shares = Role::BOTH.into_iter().zip([count / 2, count.div_ceil(2)]);
        for (victim, count) in shares.filter(|(_, count)| *count > 0) {
            let site = site();
            let figures = deaths::outlive(&site, victim, seed, count);
            report(&format!("{:?}, faults of the {victim:?}", site.fabric), start, figures);
            seed += count;
        }
    }
    if cuts > 0 {
        report(
            &format!("{cuts} cuts of the link"),
            start,
            links::cut_and_mend(&Site::rdma(), cuts),
        );
    }
}

#[test]
#[ignore = "runs under --soak"]
fn soak_links() {
    let (faults, start) = (setting("RSRUST_TEST_FAULTS", 1000) / 10, Instant::now());
    (0..faults).for_each(|_| crowds::every_lane_ends_with_a_killed_peer(&Site::shm()));
    report("deaths under a link in shared memory", start, faults);
    crowds::outlast_liars(&Site::shm(), faults);
    report("peers that spoil their link", start, faults);
    (0..faults / 20).for_each(|_| crowds::every_lane_ends_with_a_killed_peer(&Site::rdma()));
    crowds::cut_under_a_crowd(&Site::rdma(), faults / 20);
    report("deaths and cuts under a link on RDMA", start, faults / 20);
}
