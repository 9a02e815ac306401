//! Other releases of Go and its own tests, which come from conda-forge, and Debian's etcd.

use std::collections::BTreeSet;
use std::time::Duration;

use preload_tests::{Site, quote};

use crate::build::{Go, Linking, from_conda};
use crate::running::check_scenarios;
use crate::{LANE_SHARE, rsrust_run};

#[test]
#[ignore = "needs micromamba"]
fn each_release() {
    for release in ["=1.20", "=1.21", "=1.22", "=1.23", "=1.24", "=1.25"] {
        check_scenarios(&Go::conda(release), Linking::Static);
    }
    for linking in
        [Linking::Static, Linking::Pie, Linking::Cgo, Linking::CgoPie, Linking::CgoStatic]
    {
        check_scenarios(&Go::conda(""), linking);
    }
}

/// Whatever passes plain must pass under the launcher. The site has no network but loopback.
fn check_own_tests(package: &str) {
    let (go, site) = (Go::conda(""), Site::shm());
    let tests = go.tests_of(package);
    let passed = |launcher: &str| -> BTreeSet<String> {
        let script = format!(
            "cd \"$({} env GOROOT)/src/{package}\"; {launcher} {tests} -test.short -test.v",
            quote(&go.command)
        );
        let output = site.a.sh(script).time_limit(Duration::from_secs(600)).run();
        let lines = output.stdout.lines().filter_map(|line| line.trim().strip_prefix("--- PASS: "));
        lines.filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect()
    };
    let plain = passed("");
    assert!(plain.len() > 200, "only {} tests pass plain", plain.len());
    for mode in ["auto", "eager"] {
        let accelerated = passed(&format!("{} --mode {mode}", rsrust_run()));
        let lost: Vec<_> = plain.difference(&accelerated).collect();
        assert!(lost.is_empty(), "in {mode} mode these no longer pass: {lost:?}");
    }
}

#[test]
#[ignore = "needs micromamba"]
fn the_tests_of_net() {
    check_own_tests("net");
}

#[test]
#[ignore = "needs micromamba"]
fn the_tests_of_net_http() {
    check_own_tests("net/http");
}

#[test]
#[ignore = "needs micromamba"]
fn a_program_of_go_1_13_runs_untouched() {
    let script = format!("{} {}/etcd --version", rsrust_run(), quote(&from_conda("etcd=3.4.16")));
    let run = Site::shm().a.sh(script).run();
    assert!(run.stderr.contains("stubs are not recognised"), "{run}");
    assert!(run.success().contains("Go Version: go1.13"));
}

#[test]
#[ignore = "CI does not install it"]
fn etcd_with_three_members() {
    const KEYS: u64 = 100;
    const VALUE: u64 = 128 << 10;
    const LIMIT: Duration = Duration::from_secs(300);
    let site = Site::shm();
    let url = |port: u16| format!("http://127.0.0.1:{port}");
    let cluster = [1, 2, 3].map(|member| format!("m{member}={}", url(2480 + member))).join(",");
    let _members = [1, 2, 3].map(|member| {
        let (clients, peers) = (url(2370 + member), url(2480 + member));
        let options = format!(
            "--name m{member} --initial-cluster {cluster} --logger zap --log-level error --election-timeout 5000 \
             --listen-client-urls {clients} --advertise-client-urls {clients} \
             --listen-peer-urls {peers} --initial-advertise-peer-urls {peers}"
        );
        site.a.sh(format!("{} etcd {options}", rsrust_run())).time_limit(LIMIT).start()
    });
    let control =
        |member: u16| format!("{} etcdctl --endpoints {}", rsrust_run(), url(2370 + member));
    site.a.wait_until(&format!("{} endpoint health --cluster", control(1)));

    let meter = site.meter();
    let script = format!(
        "value=$(head -c {} /dev/urandom | base64 -w 0 | tee value)
        for key in $(seq {KEYS}); do
            printf 'url = {}/v3/kv/put\\noutput = /dev/null\\nfail\\ndata = @%s\\n' $key
            ((key == {KEYS})) || echo next
            printf '{{\"key\":\"%s\",\"value\":\"%s\"}}' $(printf k$key | base64) $value >$key
        done >requests
        curl -sS -K requests
        {} get --command-timeout 60s --prefix k -w json |
            python3 -c 'import sys; print(sys.stdin.read().count(open(sys.argv[1]).read()))' value",
        VALUE,
        url(2371),
        control(3),
    );
    assert_eq!(site.a.sh(script).preload().time_limit(LIMIT).succeed().trim(), KEYS.to_string());
    // Each value goes in, to two other members, and out.
    meter.assert_lane_share(4 * KEYS * VALUE, LANE_SHARE);
}
