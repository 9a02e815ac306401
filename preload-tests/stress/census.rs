//! What this process holds, as the kernel sees it.

use std::fs;
use std::process::Command;

use crate::endpoint::wait_for;

/// As [`print_now`], once the library's thread has ended and its links have closed.
pub fn print(moment: &str) {
    wait_for("the other threads to end", || (status("Threads:") == 1).then_some(()));
    wait_for("the links to close", || {
        wait_in_epoll();
        let maps = fs::read_to_string("/proc/self/maps").expect("read maps");
        (!maps.contains("rsrust-lane")).then_some(())
    });
    print_now(moment);
}

/// In shared memory an idle link is closed by a thread that waits.
#[allow(unsafe_code)]
fn wait_in_epoll() {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    // SAFETY: there is room for one event, and the descriptor is ours.
    unsafe {
        let set = libc::epoll_create1(0);
        libc::epoll_wait(set, &mut event, 1, 1);
        libc::close(set);
    }
}

/// Prints one `MOMENT.NAME=VALUE` for each resource. The file `MOMENT.maps` lists the mappings.
pub fn print_now(moment: &str) {
    let maps = fs::read_to_string("/proc/self/maps").expect("read maps");
    fs::write(format!("{moment}.maps"), &maps).expect("copy the maps");
    let counts = [
        ("descriptors", fs::read_dir("/proc/self/fd").expect("list descriptors").count()),
        ("mappings", maps.lines().count()),
        ("memory_kib", status("RssAnon:") + status("RssShmem:")),
        ("pinned_kib", status("VmPin:")),
        ("queue_pairs", queue_pairs()),
    ];
    for (name, count) in counts {
        println!("{moment}.{name}={count}");
    }
}

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").expect("read the status");
    let (_, rest) = status.split_once(field).expect(field);
    crate::parse(rest.split_whitespace().next().expect(field))
}

fn queue_pairs() -> usize {
    if !fs::exists("/sys/class/infiniband").expect("look for RDMA devices") {
        return 0;
    }
    let mut list = Command::new("rdma");
    let list =
        list.args(["resource", "show", "qp"]).env_remove("LD_PRELOAD").output().expect("run rdma");
    assert!(list.status.success(), "{list:?}");
    String::from_utf8_lossy(&list.stdout).matches(&format!(" pid {} ", std::process::id())).count()
}
