//! CPython's own network suites pass under `RSRUST_MODE=eager` whatever they pass without the library.

use std::collections::BTreeSet;
use std::io::{Write, stderr};
use std::time::Duration;

use preload_tests::{Command, Site};

/// The slowest comes first, so that the others run beside it.
const SUITES: &str = "test_asyncio test_socket test_selectors test_ssl test_poll test_epoll test_httplib test_ftplib";

/// The second expects a number that it has closed to stay free while its server's thread is in a
/// call. Linux can only open a descriptor at the lowest free number, so a set-up borrows that.
const LEFT_OUT: &str = "-i '*VSOCK*' -i test_makefile_close";

fn suites(site: &Site) -> Command<'_> {
    let run = "/usr/bin/python3 -m test -j 2 -W --timeout 400 --junit-xml report.xml";
    // Working folders are named by process id, and those repeat from one namespace to the next.
    site.a.sh(format!("TMPDIR=$PWD {run} {LEFT_OUT} {SUITES}")).time_limit(Duration::from_secs(600))
}

fn passed_tests(site: &Site) -> BTreeSet<String> {
    let report = site.a.sh("cat report.xml").succeed();
    let has_passed =
        |test: &&str| ["<failure", "<error", "<skipped"].iter().all(|tag| !test.contains(tag));
    let name = |test: &str| test.split('"').next().unwrap_or_default().to_owned();
    report.split("<testcase name=\"").skip(1).filter(has_passed).map(name).collect()
}

mod shm {
    use super::*;

    #[test]
    fn network_suites() {
        let (plain, preloaded) = (Site::shm(), Site::shm());
        let log = format!("{}/rsrust.log", preloaded.a.folder);
        let plain_run = suites(&plain).start();
        let output =
            suites(&preloaded).eager().env("RSRUST_LOG", "info").env("RSRUST_LOG_FILE", &log).run();
        plain_run.wait();

        let (expected, passed) = (passed_tests(&plain), passed_tests(&preloaded));
        assert!(expected.len() > 2000, "only {} tests pass without the library", expected.len());
        let broken: Vec<_> = expected.difference(&passed).take(50).collect();
        assert!(broken.is_empty(), "{output}\nthese pass only without the library: {broken:#?}");

        let lanes =
            preloaded.a.sh(format!("touch {log}; cat {log}")).succeed().matches("lane up").count();
        // Unlike `eprintln!`, this shows when the test passes.
        writeln!(
            stderr(),
            "CPython: {} tests passed; {lanes} connection ends used a lane",
            passed.len()
        )
        .unwrap();
        assert!(lanes > 0);
    }
}
