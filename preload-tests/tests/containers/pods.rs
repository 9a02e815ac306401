//! Programs in one network namespace that share little else, as the containers of a pod do.

use preload_tests::{MIB, Payload, Site};

#[test]
fn separate_pid_namespaces_get_a_lane() {
    const SIZE: u64 = 64 * MIB;
    const CONTAINER: &str = "unshare --pid --ipc --fork --mount-proc";
    let site = Site::shm();
    let (payload, port) = (Payload::create(&site.a, SIZE), site.free_port());
    let send = format!("{CONTAINER} socat -u OPEN:payload TCP-LISTEN:{port}");
    let server = site.a.sh(send).preload().start();
    site.a.wait_for_listener(port);
    let meter = site.meter();
    let receive = format!("{CONTAINER} socat -u TCP:127.0.0.1:{port} - | cksum");
    assert_eq!(site.b.sh(receive).preload().run().quiet_success(), payload.checksum);
    server.wait().quiet_success();
    meter.assert_lane_share(SIZE, 0.8);
}
