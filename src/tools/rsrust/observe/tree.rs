//! Which processes there are, and which descend from which.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Context;

pub fn all() -> anyhow::Result<Vec<u32>> {
    let all = procfs::process::all_processes().context("cannot list /proc")?;
    Ok(all.flatten().map(|process| process.pid.cast_unsigned()).collect())
}

/// Each process comes before its children.
pub fn with_descendants(roots: &[u32]) -> anyhow::Result<Vec<u32>> {
    let mut children: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for (pid, parent) in all()?.into_iter().filter_map(|pid| Some((pid, parent_of(pid)?))) {
        children.entry(parent).or_default().push(pid);
    }
    let (mut found, mut next) = (roots.to_vec(), 0);
    while let Some(pid) = found.get(next) {
        let new = children.remove(pid).unwrap_or_default();
        found.extend(new.into_iter().filter(|child| !roots.contains(child)));
        next += 1;
    }
    Ok(found)
}

/// The name in this file may hold any byte, so the fields are counted from its end.
fn parent_of(pid: u32) -> Option<u32> {
    let stat = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    stat.rsplit(')').next()?.split_whitespace().nth(1)?.parse().ok()
}
