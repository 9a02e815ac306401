//! A message must not come in two parts because TCP is slow with its wake byte.

use preload_tests::Site;

#[test]
fn a_message_waits_for_a_wake_byte_that_is_on_its_way() {
    let site = Site::shm();
    site.a.write_file("delayed.py", include_str!("fixtures/delayed_message.py"));
    let plain = site.a.sh("python3 delayed.py").succeed();
    assert_eq!(plain.lines().collect::<Vec<_>>(), ["b'all in one piece'"; 2]);

    let meter = site.meter();
    assert_eq!(site.a.sh("python3 delayed.py").preload().succeed(), plain);
    meter.assert_lane_share(2 * 500 * 4096, 0.8);
}
