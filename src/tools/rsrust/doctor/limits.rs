//! How much memory this process may lock, and how much it is safe to try.

use std::fs;
use std::path::Path;

use procfs::process::Process;
use procfs::{Current, Meminfo};
use rsrust_settings::{Settings, format_size};
use rsrust_status::Reason;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::Findings;
use super::loopback::{SMALLEST_RING, with_rings};
use crate::advice::advice;

const FEW_LINKS: u64 = 32;

pub fn check_memlock(settings: &Settings, findings: &mut Findings) {
    let exempt =
        capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::IPC_LOCK));
    let Some(limit) = getrlimit(Resource::Memlock).current.filter(|_| !exempt) else {
        let cause = if exempt { "CAP_IPC_LOCK lifts the limit" } else { "unlimited" };
        return findings.fine("memlock", cause);
    };
    // Rings that are not fixed shrink as the limit is used up.
    let sizes = with_rings(settings.ring_size.unwrap_or(SMALLEST_RING));
    let links = limit / sizes.locked_bytes() as u64;
    let text = format!("{}; that is RDMA links to at most {links} processes", format_size(limit));
    let remedy = advice(Reason::Memlock).remedy;
    if limit < with_rings(SMALLEST_RING).registered_bytes() as u64 {
        findings.fail("memlock", format_args!("{} holds no RDMA lane", format_size(limit)), remedy);
    } else if links < FEW_LINKS {
        findings.warn("memlock", text, remedy);
    } else {
        findings.fine("memlock", text);
    }
}

/// Registered memory cannot be swapped or reclaimed, so asking for too much wakes the OOM killer.
pub fn safe_to_register(wanted: u64) -> u64 {
    let free = [available_on_host(), available_in_cgroup()].into_iter().flatten().min();
    free.map_or(wanted, |free| wanted.min((free / 2) >> 20 << 20))
}

fn available_on_host() -> Option<u64> {
    Meminfo::current().ok()?.mem_available
}

fn available_in_cgroup() -> Option<u64> {
    let groups = Process::myself().ok()?.cgroups().ok()?.0;
    let own = groups.iter().find(|group| group.hierarchy == 0)?.pathname.strip_prefix('/')?;
    let room = |group: &Path| {
        let folder = Path::new("/sys/fs/cgroup").join(group);
        let number = |file| fs::read_to_string(folder.join(file)).ok()?.trim().parse::<u64>().ok();
        Some(number("memory.max")?.saturating_sub(number("memory.current")?))
    };
    Path::new(own).ancestors().filter_map(room).min()
}
