//! TCP runs on one network and RDMA on another. These tests need the lab's three cables.

mod faults;
mod flow;
mod layouts;
mod tools;

use preload_tests::{Host, Site};

/// The lab, with the hosts known by their addresses on the cable that has no RDMA.
fn front_end() -> Site {
    Site::rdma().on_front_end()
}

/// A change to a host's network, undone on drop.
struct Change<'site>(&'site Host, String);

impl<'site> Change<'site> {
    fn make(host: &'site Host, script: &str, undo: &str) -> Self {
        let change = Self(host, format!("set +e; {undo}"));
        host.sh(script).succeed();
        change
    }

    /// On each host, where `$n` is its number and `$peer` the other's.
    fn on_both(site: &'site Site, script: &str, undo: &str) -> [Self; 2] {
        [(&site.a, "n=1 peer=2"), (&site.b, "n=2 peer=1")].map(|(host, numbers)| {
            Self::make(host, &format!("{numbers}; {script}"), &format!("{numbers}; {undo}"))
        })
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.0.sh(&self.1).run();
    }
}
