//! What rstream says when something is wrong, and its additions to the original.

use std::path::Path;

use preload_tests::{Job, Output, Site, built};

fn rstream(site: &Site, options: &str) -> Output {
    site.b.sh(format!("{} {options}", built("rstream"))).run()
}

fn server<'a>(site: &'a Site, options: &str) -> Job<'a> {
    let server = site.a.sh(format!("exec {} -T s -T b {options}", built("rstream"))).start();
    site.a.wait_for_listener(7471);
    server
}

#[track_caller]
fn assert_fails(output: Output, status: i32, message: &str) {
    assert!(output.status == status && output.stderr.contains(message), "{output}");
}

#[test]
fn bad_arguments_are_named() {
    let site = Site::shm();
    assert_fails(rstream(&site, "-S 12x"), 2, "expected a size from 1 to 1g");
    assert_fails(rstream(&site, "-B 0"), 2, "expected a size");
    assert_fails(rstream(&site, "-I 0"), 2, "expected a count");
    assert_fails(rstream(&site, "-p 70000"), 2, "70000");
    assert_fails(rstream(&site, "-T z"), 2, "possible values: socket, async");
    assert_fails(rstream(&site, "-T s -f ip -s localhost"), 1, "numeric address");
    assert_fails(rstream(&site, "-T s -f gid"), 1, "-f gid needs rsockets");
}

#[test]
fn without_rdma_it_suggests_sockets() {
    let has_device = Path::new("/sys/class/infiniband_verbs/uverbs0").exists();
    let output = rstream(&Site::shm(), "-s 127.0.0.1");
    assert_fails(output, 1, if has_device { "cannot connect" } else { "use -T s" });
}

#[test]
fn a_missing_server_is_reported() {
    let output = rstream(&Site::shm(), "-T s -s 127.0.0.1");
    assert_fails(output, 1, "cannot connect to 127.0.0.1:7471: Connection refused");
}

#[test]
fn a_failed_verification_ends_both_sides() {
    let site = Site::shm();
    let server = server(&site, "-T v -S 64");
    assert_fails(rstream(&site, "-T s -T b -S 64 -s 127.0.0.1"), 1, "the peer closed");
    assert_fails(server.wait(), 1, "data verification failed at byte 1:");
}

#[test]
fn json_has_one_object_for_each_test() {
    let site = Site::shm();
    let server = server(&site, "-S 64k -C 2 -I 10");
    let options = "-T s -T b -S 64k -C 2 -I 10 -s 127.0.0.1 --json --percentiles | python3 -c '
import json, sys
row = json.load(sys.stdin)
print(row[\"bytes\"], row[\"total\"], 0 < row[\"p50\"] <= row[\"max\"])'";
    assert_eq!(rstream(&site, options).quiet_success(), "65536 2621440 True\n");
    server.wait().quiet_success();
}
