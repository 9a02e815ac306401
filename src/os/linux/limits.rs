//! Resource limits, and the CPU quota of the process's cgroups.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

use super::{Linux, proc};
use crate::{Limits, Threads};

impl Limits for Linux {
    fn address_space_limit() -> Option<u64> {
        getrlimit(Resource::As).current
    }

    fn file_size_limit() -> Option<u64> {
        getrlimit(Resource::Fsize).current
    }

    fn lock_limit() -> u64 {
        getrlimit(Resource::Locks).current.unwrap_or(u64::MAX)
    }

    fn exists(path: &Path) -> bool {
        rustix::fs::stat(path).is_ok()
    }

    fn has_cpu_quota() -> bool {
        let (groups, cores) = (proc::read(c"/proc/self/cgroup"), Self::cores() as u64);
        groups.iter().flat_map(|text| text.lines()).any(|line| {
            let (_, rest) = line.split_once(':').unwrap_or_default();
            let (controllers, group) = rest.split_once(':').unwrap_or_default();
            // In a container the group's own folder may be mounted as the root.
            let mut quotas = Path::new(group).ancestors().filter_map(|it| quota(controllers, it));
            quotas.any(|(time, period)| time < cores * period)
        })
    }
}

/// The time that a group may use in each period, and the period. Version 2 names no controllers.
fn quota(controllers: &str, group: &Path) -> Option<(u64, u64)> {
    let read = |root, file| proc::read(format!("/sys/fs/cgroup{root}{}/{file}", group.display()));
    let number = |text: &str| text.trim().parse().ok();
    if controllers.is_empty() {
        let both = read("", "cpu.max")?;
        let (time, period) = both.split_once(' ')?;
        return number(time).zip(number(period));
    }
    controllers.split(',').find(|name| *name == "cpu")?;
    let time = number(&read("/cpu", "cpu.cfs_quota_us")?)?;
    Some((time, number(&read("/cpu", "cpu.cfs_period_us")?)?))
}
