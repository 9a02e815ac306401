//! Programs in a service's sandbox. The restrictions are applied by a script, not by systemd.

use std::collections::BTreeSet;

use preload_tests::{Site, built, quote};

const REDIS_UNIT: &str = "/lib/systemd/system/redis-server.service";
const CHAT_BYTES: u64 = 2 * 1000 * (16 << 10);
const CHAT_SERVER: &str = "python3 chat.py server 127.0.0.1 5000 a 1000";
const CHAT_CLIENT: &str = "python3 chat.py client 127.0.0.1 5000 a 1000";

fn site() -> Site {
    let site = Site::shm();
    site.a.write_file("as_service.py", include_str!("fixtures/as_service.py"));
    site.a.write_file("chat.py", include_str!("fixtures/chat.py"));
    let tools = ["rsrust", "librsrust.so"].map(|name| quote(&built(name))).join(" ");
    site.a.sh(format!("cp {tools} .")).succeed();
    site
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(text: &str, expected: &[&str]) {
    assert!(
        expected.iter().all(|part| words(text).contains(part)),
        "not all of {expected:?} in\n{text}"
    );
}

/// Runs a chat whose server is under these restrictions, and returns the server's summary.
fn chat_under(site: &Site, unit: &str) -> String {
    site.a.write_file("unit", unit);
    let server = format!("./rsrust run -s -- python3 as_service.py unit -- {CHAT_SERVER}");
    let server = site.a.sh(server).start();
    site.a.wait_for_listener(5000);
    site.a.sh(CHAT_CLIENT).preload().run().quiet_success();
    let output = server.wait();
    assert_eq!(output.status, 0, "{output}");
    output.stderr
}

#[test]
fn a_filter_that_allows_what_is_listed_keeps_the_lane() {
    let site = site();
    let meter = site.meter();
    chat_under(&site, "SystemCallFilter=@system-service");
    meter.assert_lane_share(CHAT_BYTES, 0.9);
}

#[test]
fn a_filter_that_would_kill_costs_the_lane_and_not_the_program() {
    for call in ["memfd_create", "fchmod", "sched_yield"] {
        let site = site();
        let meter = site.meter();
        let summary = chat_under(&site, &format!("SystemCallFilter=~{call}"));
        meter.assert_all_on_tcp(CHAT_BYTES);
        assert_says(
            &summary,
            &["seccomp: A seccomp filter forbids", "would kill", "rsrust doctor --unit"],
        );
    }
}

#[test]
fn a_forbidden_family_is_reported_with_its_step() {
    let summary = chat_under(&site(), "RestrictAddressFamilies=AF_INET");
    assert_says(&summary, &["setup-failed: A step", "connect: Address family not supported"]);
}

/// Those that the library adds to a program's own, in a run that forks and hands a socket on.
#[test]
fn the_list_of_system_calls_is_complete() {
    const SCRIPT: &str = "
        socat -b 65536 TCP-LISTEN:5000,reuseaddr,fork SYSTEM:cat & server=$!
        head -c 2M /dev/zero | socat - TCP:127.0.0.1:5000,retry=99,interval=0.1 >/dev/null
        kill $server
        redis-server --port 5001 --save '' >/dev/null &
        until sleep 0.1; redis-cli -p 5001 ping; do :; done
        redis-benchmark -p 5001 -q -c 2 -n 80 -t ping_inline
        exec 3<>/dev/tcp/127.0.0.1/5001
        for _ in {1..50}; do echo ping >&3; read -r <&3; done
        echo ping >&3; echo ping >&3; read -r <&3; head -n 1 <&3
        redis-cli -p 5001 shutdown; wait";
    let used = |preload: &str| {
        let site = site();
        let trace =
            format!("strace -fqq -o trace -E LD_PRELOAD={preload} bash -c {}", quote(SCRIPT));
        site.a.sh(trace).succeed();
        let names = site.a.sh(r"grep -oP '^\d+ +\K(socket\(\K\w+|\w+(?=\())' trace | sort -u");
        names.succeed().lines().map(String::from).collect::<BTreeSet<_>>()
    };
    let (plain, preloaded) = (used(""), used("$PWD/librsrust.so"));
    assert!(preloaded.contains("memfd_create") && !plain.contains("memfd_create"), "{preloaded:?}");
    let families = rsrust_syscalls::FAMILIES.map(|(name, _)| name);
    // Whether a signal brings these about is a matter of timing.
    let of_signals = ["restart_syscall", "rt_sigreturn"];
    let calls = rsrust_syscalls::calls().map(|call| call.name());
    let listed: Vec<_> = calls.chain(families).chain(of_signals).collect();
    let unlisted: Vec<_> =
        preloaded.difference(&plain).filter(|n| !listed.contains(&&***n)).collect();
    assert!(unlisted.is_empty(), "add {unlisted:?} to src/support/syscalls and librsrust(7)");
}

#[test]
fn doctor_tells_of_a_process_without_the_library() {
    let report = site().a.sh("sleep 60 & sleep 0.2; ./rsrust doctor --pid $!").run();
    assert_eq!(report.status, 1, "{report}");
    assert_says(&report.stdout, &["fail preload the library is not loaded", "LD_PRELOAD"]);
}

/// Changing user takes root.
#[test]
fn redis_under_the_restrictions_of_debians_unit() {
    const PAYLOAD: u64 = 4000 * 8192;
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: not root");
    }
    const LOAD: &str = "redis-benchmark -q -c 2 -n 4000 -d 8192 -t set";
    for whole_drop_in in [false, true] {
        let site = site();
        let report = site.a.sh(format!("./rsrust doctor --unit {REDIS_UNIT}")).run().stdout;
        let (_, drop_in) = report.split_once("[Service]").expect(&report);
        let lines = drop_in.lines().filter(|line| whole_drop_in || *line != "PrivateUsers=no");
        site.a.write_file("drop-in", &lines.collect::<Vec<_>>().join("\n"));
        let redis = "/usr/bin/redis-server --save '' --pidfile $PWD/pid";
        let _server =
            site.a.sh(format!("python3 as_service.py {REDIS_UNIT} drop-in -- {redis}")).start();
        site.a.wait_for_listener(6379);

        let meter = site.meter();
        site.a.sh(LOAD).preload().succeed();
        meter.assert_lane_share(PAYLOAD, 0.9);
        let meter = site.meter();
        site.a.sh(LOAD).preload().unprivileged().succeed();
        let report = site.a.sh("./rsrust doctor --pid $(<pid)").succeed();
        if whole_drop_in {
            meter.assert_lane_share(PAYLOAD, 0.9);
            assert_says(&report, &["ok preload", "ok system-calls", "4 shm"]);
        } else {
            meter.assert_all_on_tcp(PAYLOAD);
            let reason = "unmapped-user: The peer's user is not mapped";
            assert_says(&report, &["warn users", reason, "PrivateUsers=no"]);
            assert!(!report.contains("too large"), "{report}");
        }
    }
}
