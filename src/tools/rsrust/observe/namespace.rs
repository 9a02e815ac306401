//! Network namespaces, by the numbers that lsns(8) gives them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};

/// Where `ip netns` keeps the namespaces that have names.
const NAMED: &str = "/run/netns";

pub fn of_process(pid: u32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/net")).ok().map(|namespace| namespace.ino())
}

/// Takes a number, `net:[NUMBER]`, a name from `ip netns`, or a path such as `/proc/1/ns/net`.
pub fn find(text: &str) -> anyhow::Result<u64> {
    let file = Path::new(NAMED).join(text);
    let number = text.strip_prefix("net:[").and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    if let (Ok(number), false) = (number.parse(), file.exists()) {
        return Ok(number);
    }
    let expected = "expected a number from the NetNS column, a name from `ip netns`, or a path \
                    such as /proc/PID/ns/net";
    let found = fs::metadata(&file).with_context(|| format!("--netns {text}: {expected}"))?;
    ensure!(found.dev() == fs::metadata("/proc/self/ns/net")?.dev(), "--netns {text}: {expected}");
    Ok(found.ino())
}
