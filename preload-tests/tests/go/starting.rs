//! A static program cannot tell how it was started.

use preload_tests::{Site, built, quote};

use crate::build::{Go, Linking};
use crate::{LANE_SHARE, rsrust_run};

const STATIC: [Linking; 2] = [Linking::Static, Linking::CgoStatic];

#[test]
fn it_has_its_own_identity_also_after_executing_itself() {
    let site = Site::shm();
    for linking in STATIC {
        site.a
            .sh(format!("cp {} program; ln -sf program link", Go::debian().fixture(linking)))
            .succeed();
        for command in [
            "./program identity '' 'a b' $'\\xff'",
            "link identity",
            "./program again child /proc/self/exe identity",
            "./program again exec /proc/self/exe identity",
            "./program again child ./link identity",
        ] {
            let report = |launcher: &str| {
                let setting = "trap '' HUP; env -i Z=1 A=2 PATH=$PWD:$PATH GLIBC_TUNABLES=";
                site.a
                    .sh(format!("{setting} {launcher} {command} 7</dev/null"))
                    .run()
                    .quiet_success()
            };
            assert_eq!(report(&rsrust_run()), report(""), "{command}");
        }
    }
}

#[test]
fn it_keeps_the_library_when_it_executes_itself() {
    let site = Site::shm();
    let go = format!("{} {}", rsrust_run(), Go::debian().fixture(Linking::Static));
    for way in ["child", "exec"] {
        let meter = site.meter();
        let payload = site.a.sh(format!("{go} again {way} /proc/self/exe deadlines")).succeed();
        meter.assert_lane_share(payload.trim().parse().expect("a count of bytes"), LANE_SHARE);
    }
}

#[test]
fn it_gets_lanes_from_any_preloaded_parent() {
    let site = Site::shm();
    site.a.sh(format!("cp {} program", Go::debian().fixture(Linking::Static))).succeed();
    let python = |call: &str| format!("python3 -c 'import os, subprocess; {call}'");
    for parent in [
        "./program deadlines".into(),
        "sh -c 'exec env A=1 ./program deadlines'".into(),
        "PATH=/nowhere:$PWD:$PATH timeout 60 program deadlines".into(),
        python(r#"subprocess.run(["./program", "deadlines"], check=True)"#),
        python(r#"os.waitpid(os.posix_spawn("program", ["a", "deadlines"], os.environ), 0)"#),
    ] {
        let meter = site.meter();
        let payload = site.a.sh(format!("bash -c {}", quote(&parent))).preload().run();
        let payload = payload.quiet_success().trim().parse().expect("a count of bytes");
        meter.assert_lane_share(payload, LANE_SHARE);
    }
}

#[test]
fn it_has_its_own_identity_under_a_preloaded_parent() {
    let site = Site::shm();
    site.a.sh(format!("cp {} program", Go::debian().fixture(Linking::Static))).succeed();
    let report = |parent: &str| {
        let variable = format!("PATH=$PATH LD_PRELOAD={}", quote(&built("librsrust.so")));
        let script = format!("trap '' HUP; env -i {variable} {parent} ./program identity '' 'a b'");
        site.a.sh(script).run().quiet_success()
    };
    assert_eq!(report("/usr/bin/env"), report(""));
}

#[test]
fn it_needs_no_root_and_may_be_process_1() {
    let (program, site) = (Go::debian().fixture(Linking::Static), Site::shm());
    let ours = ["rsrust", "librsrust.so"].map(|name| quote(&built(name))).join(" ");
    site.a.sh(format!("cp {ours} .; cp {program} program")).succeed();
    for wrapper in ["", "unshare --map-root-user --pid --fork"] {
        let meter = site.meter();
        let run = site.a.sh(format!("{wrapper} ./rsrust run ./program deadlines")).unprivileged();
        let payload = run.run().quiet_success();
        meter.assert_lane_share(payload.trim().parse().expect("a count of bytes"), LANE_SHARE);
    }
    site.a.sh(format!("cmp {program} program")).succeed();
}

#[test]
fn its_end_is_its_own() {
    let site = Site::shm();
    for program in STATIC.map(|linking| Go::debian().fixture(linking)) {
        let run = |rest: &str| site.a.sh(format!("{} {rest}", rsrust_run())).run();
        for options in ["", "--summary"] {
            let status = |how| run(&format!("{options} {program} exit {how}")).status;
            assert_eq!([status(0), status(42), status(-15), status(-9)], [0, 42, 143, 137]);
        }
        let summary = run(&format!("--json {program} exit 0"));
        assert!(summary.stderr.contains(r#""shm":{"connections":2"#), "{summary}");

        let dump = run(&format!("{program} exit -3"));
        assert!(dump.status == 2 && dump.stderr.contains("main.exit("), "{dump}");
        assert!(!dump.stderr.contains("unknown pc"), "{dump}");
    }
}

#[test]
fn one_that_cannot_be_executed_gives_the_status_of_a_shell() {
    let program = Go::debian().fixture(Linking::Static);
    let script = format!("install -m 644 {program} program; {} ./program", rsrust_run());
    let refused = Site::shm().a.sh(script).run();
    assert_eq!(refused.status, 126);
    assert!(
        refused.stderr.starts_with("rsrust: cannot run ./program: Permission denied"),
        "{refused}"
    );
}
