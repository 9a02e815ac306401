//! Signal handlers.

use crate::Workshop;

fn workshop() -> Workshop {
    Workshop::new().compile("signals", "signals.c", "")
}

#[test]
fn the_program_finds_the_handlers_that_it_installed() {
    let workshop = workshop();
    workshop.passes("./signals chain_through_an_unseen_handler");
    workshop.passes("./signals asking_by_syscall");
    workshop.passes("./signals more_handlers_than_forwarders");
}

#[test]
fn real_time_signals_keep_their_order() {
    workshop().passes("./signals real_time_signals_keep_their_order");
}

#[test]
fn handlers_do_not_allocate() {
    let workshop = workshop().library("plugin.so", "plugin.c", "");
    workshop.0.a.sh("for n in {0..39}; do cp plugin.so plugin$n.so; done").succeed();
    workshop.passes("./signals handlers_do_not_allocate");
}
