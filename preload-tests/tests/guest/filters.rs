//! Seccomp filters that fail one of our calls, where the program has no use for it.

use crate::Workshop;

fn workshop() -> Workshop {
    Workshop::new().compile("filters", "filters.c", "")
}

fn no_errno_reaches_the_program(when: &str, errno: i32) {
    let Workshop(site) = workshop();
    let (mut tried, mut failures) = (0, Vec::new());
    for call in rsrust_syscalls::calls() {
        let command = || site.a.sh(format!("./filters {} {errno} {when}", call.number));
        if command().run().stdout == "passed\n" {
            tried += 1;
            let output = command().eager().run();
            if output.stdout != "passed\n" || !output.stderr.is_empty() {
                failures.push(format!("{}: {}", call.name(), output.stderr));
            }
        }
    }
    assert!(tried > 40, "the program itself needs all but {tried} of the calls");
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn inherited() {
    no_errno_reaches_the_program("inherited", libc::EPERM);
}

#[test]
fn installed_later() {
    no_errno_reaches_the_program("later", libc::ENOSYS);
}

#[test]
fn answers_that_could_be_the_kernels() {
    let Workshop(site) = workshop();
    for errno in [0, libc::EINVAL, libc::EAGAIN, libc::ENOSYS] {
        let command = site.a.sh(format!("./filters {} {errno} inherited", libc::SYS_recvfrom));
        assert_eq!(command.eager().run().quiet_success(), "passed\n");
    }
}

/// Container runtimes refuse these.
#[test]
fn a_call_that_we_can_do_without_costs_no_lane() {
    let workshop = workshop();
    for number in [libc::SYS_vmsplice, libc::SYS_clone3, libc::SYS_close_range] {
        for when in ["inherited", "later"] {
            workshop.passes(&format!("./filters {number} {} {when}", libc::ENOSYS));
        }
    }
}
