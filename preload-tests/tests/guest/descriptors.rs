//! The library's own descriptors.

use crate::Workshop;

fn passes(case: &str) {
    Workshop::new().compile("program", "descriptors.c", "").passes(&format!("./program {case}"));
}

#[test]
fn what_is_listed_can_be_closed() {
    passes("close_what_is_listed");
}

#[test]
fn select_reads_no_further_than_without_them() {
    passes("select_with_the_whole_limit");
}
