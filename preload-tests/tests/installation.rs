//! An installed copy accelerates iperf3 while the checkout and its build are out of reach.

use std::path::Path;
use std::time::Duration;

use preload_tests::{Host, MIB, Site, built, quote};

const PAYLOAD: u64 = 100 * MIB;

fn repository() -> String {
    quote(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").display().to_string())
}

/// Runs `install`, hides the checkout, and then for each launcher proves by the kernel's count that
/// iperf3's bytes left TCP. Whatever `install` mounts, and the network, are private.
fn assert_accelerated(host: &Host, install: &str, launchers: &[&str]) {
    let mut script = format!(
        "{install}
        mount -t tmpfs hidden \"$(dirname {})\"; mount -t tmpfs hidden {}
        ip link set lo up
        sent() {{ nstat --ignore --noupdate --zeros IpExtOutOctets | awk '/Out/ {{print $2}}'; }}\n",
        quote(&built("rsrust")),
        repository(),
    );
    for launcher in launchers {
        script += &format!(
            "before=$(sent)
            {launcher} iperf3 -s -1 >&2 &
            until ss -ltn | grep -q :5201; do sleep 0.05; done
            {launcher} iperf3 -c 127.0.0.1 -n {PAYLOAD} >&2
            wait $!; echo $(($(sent) - before))\n"
        );
    }
    let as_root = "$( ((EUID)) && echo --map-root-user)";
    let counts =
        host.sh(format!("unshare {as_root} --mount --net bash -ec {}", quote(&script))).succeed();
    let counts: Vec<u64> =
        counts.lines().map(|count| count.parse().expect("a byte count")).collect();
    assert_eq!(counts.len(), launchers.len());
    assert!(
        counts.iter().all(|bytes| *bytes < PAYLOAD / 10),
        "TCP carried {counts:?} of {PAYLOAD}"
    );
}

#[test]
fn the_package_and_the_tarball_work_once_installed() {
    let local = Site::shm();
    let build = format!("{}/scripts/package --no-build .", repository());
    let package = quote(local.a.sh(build).succeed().trim());
    let files = local.a.sh(format!("dpkg-deb --contents {package}")).succeed();
    for name in ["bin/rsrust-rstream", "rsrust.1.gz", "rsrust-rstream.1.gz", "librsrust.7.gz"] {
        assert!(files.contains(name), "{files}");
    }
    assert!(!files.contains("/bin/rstream") && !files.contains("/rstream.1"), "{files}");

    // dpkg needs real root, which an ordinary user has only in the lab.
    let lab = (!rustix::process::geteuid().is_root()).then(Site::rdma_shared);
    let install = format!(
        "mkdir layers; mount -t tmpfs layers layers
        for top in usr etc var; do
            mkdir layers/$top layers/$top.work
            mount -t overlay -o lowerdir=/$top,upperdir=layers/$top,workdir=layers/$top.work top /$top
        done
        dpkg --no-triggers --install {package} >&2
        rsrust-rstream --help >/dev/null"
    );
    let launchers = ["rsrust run --", "LD_PRELOAD=librsrust.so"];
    assert_accelerated(&lab.as_ref().unwrap_or(&local).a, &install, &launchers);
    assert_accelerated(
        &local.a,
        "tar -xzf rsrust-*.tar.gz --no-same-owner",
        &["rsrust-*/bin/rsrust run --"],
    );
}

#[test]
fn a_prefix_works_on_its_own_and_uninstalls_cleanly() {
    let (site, install) = (Site::shm(), format!("{}/scripts/install", repository()));
    site.a.sh(format!("{install} --no-build 'my prefix'")).succeed();
    assert_accelerated(&site.a, "", &["'my prefix/bin/rsrust' run --"]);
    let left = format!("{install} --uninstall 'my prefix'; find 'my prefix' ! -type d");
    assert_eq!(site.a.sh(left).succeed(), "");
}

#[test]
#[ignore = "builds a fresh clone"]
fn a_clone_builds_and_installs() {
    let site = Site::shm();
    let script = format!(
        "git clone --quiet file://$(realpath {}) clone
        unset CARGO_TARGET_DIR
        PATH={}:$PATH CARGO_NET_OFFLINE=true clone/scripts/install prefix
        rm -rf clone",
        repository(),
        quote(&Path::new(env!("CARGO")).with_file_name("").display().to_string()),
    );
    site.a.sh(script).time_limit(Duration::from_secs(1800)).succeed();
    assert_accelerated(&site.a, "", &["prefix/bin/rsrust run --"]);
}
