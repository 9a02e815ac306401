//! SIGSEGV and SIGBUS, which the library catches behind the program's back.

use crate::Workshop;

fn passes(case: &str) {
    Workshop::new().compile("faults", "faults.c", "").passes(&format!("./faults {case}"));
}

#[test]
fn a_program_dies_as_it_would_have() {
    passes("deaths");
}

#[test]
fn the_program_finds_its_own_actions() {
    passes("actions_look_the_same");
}

#[test]
fn a_handler_gets_the_programs_faults_and_none_of_ours() {
    passes("handlers_get_their_own_faults");
}

#[test]
fn an_ignored_signal_stays_ignored() {
    passes("ignoring");
}

#[test]
fn a_blocked_signal_stays_blocked() {
    passes("blocking");
    passes("masks_that_change_unseen");
}

#[test]
fn a_file_may_shrink_during_the_copy() {
    passes("file_shrinks_during_the_copy");
}

/// It has handlers of its own, and replaces `memmove`.
#[test]
fn under_the_address_sanitizer() {
    let workshop = Workshop::new().compile("faults", "faults.c", "-fsanitize=address");
    let options = "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0";
    workshop.passes(&format!("{options} ./faults plainly"));
}
