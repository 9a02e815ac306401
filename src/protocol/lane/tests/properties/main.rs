//! Seeded random runs, with honest peers and with hostile ones.

mod honest;
mod hostile;
mod input;
mod link;
mod lying_link;
mod memory;
mod wire;

use fastrand::Rng;

const SEEDS: u64 = 10_000;

/// At least `least_accepted` inputs must get past the checks, or the run proved too little.
fn survives(check: fn(&[u8]) -> bool, max_len: usize, least_accepted: usize) {
    let is_accepted = |seed: &u64| {
        let mut rng = Rng::with_seed(*seed);
        let mut bytes = vec![0; rng.usize(..max_len)];
        rng.fill(&mut bytes);
        std::panic::catch_unwind(|| check(&bytes)).unwrap_or_else(|_| panic!("seed {seed}"))
    };
    let accepted = (0..SEEDS).filter(is_accepted).count();
    assert!(accepted >= least_accepted, "only {accepted} inputs were accepted");
}

#[test]
fn a_scribbled_ring_gives_no_span_beyond_it() {
    survives(hostile::ring, 1000, 5000);
}

#[test]
fn random_marks_announce_only_payload_that_arrived() {
    survives(hostile::marks, 1000, 2000);
}

#[test]
fn any_frames_leave_a_links_lanes_within_their_windows() {
    survives(lying_link::frames, 1000, 2000);
}

#[test]
fn a_resume_header_discards_only_what_it_carries() {
    survives(hostile::resume, 200, 500);
}

#[test]
fn a_greeting_is_refused_or_read_exactly() {
    survives(hostile::greeting, 64, 10);
}
