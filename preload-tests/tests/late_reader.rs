//! A non-blocking sender must not flood TCP while its reader has yet to take up a lane.

use preload_tests::{MIB, Site};

const LARGE: &str = "4096 33554432 33554432";

fn send_to_a_late_reader(senders_mode: &str, receive_buffers: &str) {
    let site = Site::shm();
    for (name, sizes) in [("tcp_wmem", LARGE), ("tcp_rmem", receive_buffers)] {
        site.a.sh(format!("echo {sizes} >/proc/sys/net/ipv4/{name}")).succeed();
    }
    site.a.write_file("late_reader.py", include_str!("fixtures/late_reader.py"));
    let meter = site.meter();
    let rule = format!("role=server mode={senders_mode}");
    let report = site.a.sh("python3 late_reader.py").preload().env("RSRUST_RULES", rule).succeed();
    let (lead, total) = report.trim().split_once(' ').expect("two counts");
    let [lead, total] = [lead, total].map(|count| count.parse::<u64>().expect("a count"));
    assert!(lead < 4 * MIB, "{lead} bytes went before the sender was held back");
    meter.assert_lane_share(total, 0.8);
}

#[test]
fn it_is_held_back_when_bytes_wait_unsent() {
    send_to_a_late_reader("auto", "4096 131072 131072");
}

#[test]
fn it_is_held_back_though_the_readers_buffer_takes_them_all() {
    send_to_a_late_reader("auto", LARGE);
}

#[test]
fn an_eager_sender_still_dials_soon_after_its_first_attempts() {
    send_to_a_late_reader("eager", LARGE);
}
