//! What is not recognised exactly runs as it is, and the summary says why.

use preload_tests::Site;

use crate::build::{Go, Linking};
use crate::rsrust_run;

/// Makes `Syscall6` branch by `jb` in place of `jbe`, which no call in the scenario can tell.
const ALTER_THE_STUB: &str = r#"python3 -c '
import sys
code, branch = open(sys.argv[1], "rb").read(), bytes.fromhex("0f05 483d01f0ffff 7615 48f7d8 4889c1")
assert code.count(branch) == 1
open("program", "wb").write(code.replace(branch, branch.replace(b"\x76", b"\x72")))'"#;

#[track_caller]
fn assert_on_tcp_because(site: &Site, wrapper: &str, program: &str, reason: &str) {
    let meter = site.meter();
    let run = site.a.sh(format!("{wrapper} {} --summary {program} deadlines", rsrust_run())).run();
    let summary = run.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    let explanations: Vec<_> = summary.split("On TCP: ").skip(1).collect();
    assert!(matches!(explanations[..], [only] if only.contains(reason)), "{run}");
    meter.assert_all_on_tcp(run.success().trim().parse().expect("a count of bytes"));
}

#[test]
fn a_program_with_another_stub() {
    let site = Site::shm();
    for linking in [Linking::Static, Linking::Cgo] {
        site.a
            .sh(format!("{ALTER_THE_STUB} {}; chmod +x program", Go::debian().fixture(linking)))
            .succeed();
        assert_on_tcp_because(&site, "", "./program", "stubs are not recognised");
    }
}

#[test]
fn a_program_that_is_traced_already() {
    let program = Go::debian().fixture(Linking::Static);
    let tracer = "strace -f --seccomp-bpf -e trace=chroot -o /dev/null";
    assert_on_tcp_because(&Site::shm(), tracer, &program, "ptrace could not load the library");
}

#[test]
fn a_static_program_that_is_not_go() {
    let run = Site::shm().a.sh(format!("{} --json busybox echo ran", rsrust_run())).run();
    let (_, reasons) = run.stderr.split_once(r#""untouched":"#).expect("the field");
    assert!(reasons.contains("busybox is statically linked"), "{run}");
    assert_eq!(run.success(), "ran\n");
}

#[test]
fn a_file_that_is_cut_short_ends_as_it_would() {
    let (program, site) = (Go::debian().fixture(Linking::Static), Site::shm());
    for length in [100, 5000, 1_000_000] {
        site.a.sh(format!("head -c {length} {program} >program; chmod +x program")).succeed();
        let status = |launcher: &str| site.a.sh(format!("{launcher} ./program")).run().status;
        assert_eq!(status(&rsrust_run()), status("env"), "{length} bytes");
    }
}
