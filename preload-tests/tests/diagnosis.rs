//! `rsrust ss` and `rsrust doctor` tell the truth about real connections and real hosts.

use std::time::{Duration, Instant};

use preload_tests::{Command, Fabric, Host, Job, Site, built, on_both_fabrics, quote};

/// Copies the command and the library to where any user can run them, as `./rsrust`.
fn copy_tools(host: &Host) {
    host.sh(format!("cp {} {} .", quote(&built("rsrust")), quote(&built("librsrust.so"))))
        .succeed();
}

/// A connection that stays busy, at a modest rate, until it is dropped.
struct Chatter<'site> {
    site: &'site Site,
    port: u16,
    _ends: [Job<'site>; 2],
}

impl<'site> Chatter<'site> {
    fn start(
        site: &'site Site,
        server: impl FnOnce(Command<'site>) -> Command<'site>,
        client: impl FnOnce(Command<'site>) -> Command<'site>,
    ) -> Self {
        let (port, address) = (site.free_port(), &site.a.address);
        let server = server(site.a.sh(format!("socat TCP-LISTEN:{port} PIPE"))).start();
        site.a.wait_for_listener(port);
        let script = format!(
            "ulimit -l ${{MEMLOCK:-$(ulimit -l)}}
            while printf %20000s; do sleep 0.02; done | socat - TCP:{address}:{port} >/dev/null"
        );
        Self { site, port, _ends: [client(site.b.sh(script)).start(), server] }
    }

    /// The client's entry in `rsrust ss --json`, once it holds `expected`.
    fn wait_for(&self, expected: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        let ss = format!("{} ss --json --port {}", quote(&built("rsrust")), self.port);
        loop {
            let report = self.site.b.sh(&ss).succeed();
            let mut entries = report.split(r#"{"bytes":"#);
            if let Some(entry) =
                entries.find(|e| e.contains(r#""role":"client""#) && e.contains(expected))
            {
                return entry.to_owned();
            }
            assert!(Instant::now() < deadline, "no client with {expected} in {report}");
        }
    }
}

fn ss_shows_a_live_lane(site: &Site) {
    let chatter = Chatter::start(site, Command::preload, Command::preload);
    let entry = chatter.wait_for(match site.fabric {
        Fabric::Shm => r#""path":"shm""#,
        Fabric::Rdma => r#""path":"rdma""#,
    });
    assert!(entry.contains(&format!(r#""peer":"{}:{}""#, site.a.address, chatter.port)), "{entry}");
    assert!(entry.contains(r#""process":"socat","reason":null"#), "{entry}");
    assert_eq!(entry.contains(r#""device":null"#), site.fabric == Fabric::Shm, "{entry}");
    assert!(!entry.contains(r#""device":"""#), "the device has no name: {entry}");
}

fn ss_blames_a_plain_peer(site: &Site) {
    let entry = Chatter::start(site, |plain| plain, Command::preload).wait_for(r#""plain-peer""#);
    assert!(entry.contains(r#""path":"tcp""#), "{entry}");
}

fn ss_blames_a_rule(site: &Site) {
    let chatter = Chatter::start(site, Command::preload, |client| {
        client.preload().env("RSRUST_RULES", "program=socat role=client mode=off")
    });
    assert!(chatter.wait_for(r#""reason":"rule""#).contains(r#""path":"tcp""#));
}

on_both_fabrics!(ss_shows_a_live_lane, ss_blames_a_plain_peer, ss_blames_a_rule);

#[test]
fn ss_blames_a_low_memlock_limit_with_its_step_and_errno() {
    let site = Site::rdma_shared();
    let chatter = Chatter::start(&site, Command::preload, |client| {
        client.preload().unprivileged().env("MEMLOCK", 36)
    });
    let entry = chatter.wait_for(r#""reason":"memlock""#);
    for expected in [r#""step":"reg_mr""#, r#""errno":12"#, r#""limit":36864"#, r#""path":"tcp""#] {
        assert!(entry.contains(expected), "{entry}");
    }
}

#[test]
fn ss_shows_nothing_of_another_user_or_of_a_killed_process() {
    let site = Site::rdma_shared();
    copy_tools(&site.b);
    let chatter = Chatter::start(&site, |plain| plain, Command::preload);
    chatter.wait_for("socat");
    let ss = format!("./rsrust ss --json --port {}", chatter.port);
    assert_eq!(site.b.sh(&ss).unprivileged().succeed(), "{\"connections\":[]}\n");
    drop(chatter);
    assert_eq!(site.b.sh(&ss).succeed(), "{\"connections\":[]}\n");
}

/// The doctor's exit status, and its report with the layout taken out.
fn doctor(command: Command<'_>) -> (i32, String) {
    let output = command.run();
    (
        output.status,
        (output.stdout + &output.stderr).split_whitespace().collect::<Vec<_>>().join(" "),
    )
}

#[track_caller]
fn assert_report((status, report): (i32, String), expected_status: i32, findings: &[&str]) {
    assert_eq!(status, expected_status, "{report}");
    for finding in findings {
        assert!(report.contains(finding), "no {finding:?} in: {report}");
    }
}

#[test]
fn doctor_passes_a_host_with_a_device_and_the_path_to_its_peer() {
    let site = Site::rdma_shared();
    copy_tools(&site.b);
    let findings =
        ["is ACTIVE", "ok rdma-test", "ok registration", "ok route", "ok peer", "ok shm-test"];
    for address in [&site.a.address, &site.a.address6] {
        let (status, report) = doctor(site.b.sh(format!("./rsrust doctor {address}")));
        assert_eq!(report.contains("slower than TCP"), report.contains("rxe"), "{report}");
        assert_report((status, report), 0, &findings);
    }
}

#[test]
fn doctor_finds_where_the_memlock_limit_stops_registration() {
    let site = Site::rdma_shared();
    copy_tools(&site.b);
    let under = |kib| doctor(site.b.sh(format!("ulimit -l {kib}; ./rsrust doctor")).unprivileged());
    assert_report(
        under(1024),
        0,
        &["warn memlock 1 MiB", "ok rdma-test", "then met memlock (reg_mr"],
    );
    assert_report(under(0), 1, &["fail memlock 0 B holds no RDMA lane"]);
}

#[test]
fn doctor_fails_a_device_that_the_user_may_not_open() {
    let site = Site::rdma_shared();
    copy_tools(&site.b);
    // Private copies of the nodes, so that other tests keep their access.
    let script = "
        mkdir nodes; mount -t tmpfs -o mode=755 nodes nodes
        cp -a /dev/infiniband/. nodes; chmod 600 nodes/uverbs*; mount --bind nodes /dev/infiniband
        setpriv --reuid 65534 --regid 65534 --clear-groups ./rsrust doctor";
    let report = doctor(site.b.sh(format!("unshare --mount bash -ec {}", quote(script))));
    assert!(!report.1.contains("rdma-test"), "{}", report.1);
    let findings =
        ["fail permissions cannot open /dev/infiniband/uverbs", "Permission denied", "chmod"];
    assert_report(report, 1, &findings);
}

#[test]
fn doctor_accepts_a_host_without_a_device_but_not_an_rdma_path_from_it() {
    let site = Site::shm();
    copy_tools(&site.a);
    let without_device = |arguments: &str| {
        let script = format!(
            "mount -t tmpfs none /sys/class
            ip link set lo up; ip address add 10.9.9.1/32 dev lo; ip route add 10.9.9.2 dev lo
            ./rsrust doctor {arguments}"
        );
        let unshare = "unshare --map-root-user --mount --net";
        doctor(site.a.sh(format!("{unshare} bash -ec {}", quote(&script))))
    };
    assert_report(without_device("10.9.9.2"), 1, &["fail route", "no usable RDMA device"]);
    assert_report(without_device(""), 0, &["warn device no RDMA device", "ok shm-test"]);
    assert_report(without_device("127.0.0.1"), 0, &["lanes use shared memory"]);
}
