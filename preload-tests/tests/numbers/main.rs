//! The library's descriptors never touch the program's numbers, while lanes are being set up.

use std::sync::LazyLock;

use preload_tests::{Fabric, Site, compile, on_both_fabrics};

static PROGRAM: LazyLock<String> =
    LazyLock::new(|| compile("numbers", include_str!("numbers.c"), &["-O1", "-pthread"]));

/// `scenes` are the server's and the client's.
fn play(site: &Site, scenes: [&str; 2], connections: u32, preloaded: bool) {
    let port = site.free_port();
    let script = |role, scene| {
        let arguments = format!("{role} {} {port} {connections} {scene}", site.a.address);
        let expectation = if preloaded { "EXPECT_LANES=1" } else { "" };
        format!("{expectation} {} {arguments}", *PROGRAM)
    };
    let server = site.a.sh(script("server", scenes[0])).preload_if(preloaded).start();
    site.a.wait_for_listener(port);
    let client = site.b.sh(script("client", scenes[1])).preload_if(preloaded).start();
    let [server, client] = [server.wait(), client.wait()];
    assert!(server.status == 0 && client.status == 0, "{server}\n{client}");
}

/// The two ends of a set-up make different descriptors.
fn in_each_role(site: &Site, scene: &str) {
    let connections = if site.fabric == Fabric::Shm { 200 } else { 4 };
    if site.fabric == Fabric::Shm {
        play(site, [scene, "echo"], 4, false);
    }
    play(site, [scene, "echo"], connections, true);
    play(site, ["echo", scene], connections, true);
}

macro_rules! scenes {
    ($($(#[$rdma_attribute:meta])* $name:ident),+ $(,)?) => {
        $(fn $name(site: &Site) {
            in_each_role(site, stringify!($name));
        })+

        on_both_fabrics!($($(#[$rdma_attribute])* $name),+);
    };
}

scenes!(
    by_dup2,
    #[ignore = "slow"]
    by_dup3_and_close_range,
    #[ignore = "slow"]
    by_syscall,
    #[ignore = "slow"]
    by_fcntl_and_closefrom,
    close_blindly,
    #[ignore = "slow"]
    close_a_stream_twice,
    #[ignore = "slow"]
    in_a_handler,
    reopen_standard_numbers,
    #[ignore = "slow"]
    reopen_standard_input,
    without_standard_numbers,
    #[ignore = "slow"]
    with_threads_and_no_standard_numbers,
    #[ignore = "slow"]
    after_calls_that_never_end,
);

/// Each of these ends an RDMA lane or puts its set-up off, so that none would come.
mod one_host {
    mod shm {
        use crate::*;

        #[test]
        fn take_high_numbers() {
            in_each_role(&Site::shm(), "take_high_numbers");
        }

        #[test]
        fn vacated_numbers_stay_free() {
            in_each_role(&Site::shm(), "vacated_numbers_stay_free");
        }

        #[test]
        fn fork_and_look() {
            in_each_role(&Site::shm(), "fork_and_look");
        }

        #[test]
        fn vfork_and_dup2() {
            in_each_role(&Site::shm(), "vfork_and_dup2");
        }
    }
}
