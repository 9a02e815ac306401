//! Programs that the library cannot serve, or that have nothing but glibc, start all the same.

use preload_tests::{built, quote};

use crate::Workshop;

fn with_musl() -> Workshop {
    let workshop = Workshop::new().compile("glibc", "starting.c", "-fexceptions");
    let source = quote(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest/starting.c"));
    workshop.0.a.sh(format!("musl-gcc {source} -o musl")).succeed();
    workshop
}

#[test]
fn a_musl_program_runs_however_it_is_started() {
    let workshop = with_musl();
    workshop.passes("./musl");
    workshop.passes("./glibc ./musl | uniq");
    workshop.passes("/lib/ld-musl-*.so.1 ./musl");
    let run = workshop.0.a.sh(format!("{} run -- ./musl", quote(&built("rsrust")))).run();
    assert!(run.stderr.contains("musl"), "{run}");
    assert_eq!(run.success(), "passed\n");
}

#[test]
fn the_children_of_a_musl_program_get_lanes() {
    let workshop = with_musl().compile("faults", "faults.c", "");
    workshop.0.a.write_file("script", "#!/bin/sh\nexec ./faults plainly");
    workshop.passes("chmod +x script; ./musl ./script | uniq");
}

#[test]
fn programs_that_are_static_or_have_no_libc() {
    let workshop = Workshop::new().compile("static", "starting.c", "-static");
    workshop.passes("./static");
    workshop.0.a.write_file("bare.c", "void _exit(int); void _start(void) { _exit(0); }");
    workshop.0.a.sh("cc -w -nostartfiles bare.c -o bare").succeed();
    workshop.passes("./bare && echo passed");
}

#[test]
fn the_library_needs_only_glibc() {
    let Workshop(site) = Workshop::new();
    let library = quote(&built("librsrust.so"));
    let needed =
        site.a.sh(format!(r"readelf -d {library} | grep -oP 'NEEDED.*\[\K[^.]+'")).succeed();
    let is_glibc = |name| ["libc", "libdl", "libpthread"].contains(&name);
    assert!(needed.lines().all(is_glibc), "{needed}");
}

/// Its clean-up is run by the unwinder, which must get through our frames first.
#[test]
fn a_cancelled_thread_unwinds() {
    Workshop::new().compile("glibc", "starting.c", "-fexceptions").passes("./glibc");
}
