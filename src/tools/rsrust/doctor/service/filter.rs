//! A unit's filters on system calls and address families.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, ensure};

use super::{DropIn, Unit};

/// A list of systemd's kind: the first line says whether it allows or, after `~`, denies, and
/// lines of the other sort take names out of it.
struct List {
    allows: bool,
    names: BTreeSet<String>,
}

impl List {
    fn read(lines: &[&str], expand: impl Fn(&str) -> Vec<String>, always: &[&str]) -> Self {
        let allows = lines.first().is_some_and(|line| !line.starts_with('~'));
        let always = always.iter().filter(|_| allows);
        let mut names: BTreeSet<_> = always.flat_map(|name| expand(name)).collect();
        for line in lines {
            for word in line.trim_start_matches('~').split_whitespace() {
                // A denied call may be followed by the errno to give.
                for name in expand(word.split_once(':').map_or(word, |(name, _)| name)) {
                    match line.starts_with('~') == allows {
                        true => names.remove(&name),
                        false => names.insert(name),
                    };
                }
            }
        }
        Self { allows, names }
    }

    fn permits(&self, name: &str) -> bool {
        self.names.contains(name) == self.allows
    }
}

pub fn check_families(unit: &Unit, has_rdma: bool, drop_in: &mut DropIn<'_>) {
    const CHECK: &str = "families";
    let spell = |name: &str| vec![name.replace("AF_LOCAL", "AF_UNIX")];
    let list = List::read(&unit.values("RestrictAddressFamilies"), spell, &[]);
    if !list.permits("AF_UNIX") {
        let text = "RestrictAddressFamilies= leaves out AF_UNIX, over which peers on one host meet";
        drop_in.require(CHECK, text, "RestrictAddressFamilies=AF_UNIX");
    } else if list.permits("AF_NETLINK") {
        drop_in.findings.fine(CHECK, "AF_UNIX and AF_NETLINK are allowed");
    } else if has_rdma {
        let text = "RestrictAddressFamilies= leaves out AF_NETLINK, without which IPsec cannot be \
                    ruled out, and no connection moves to RDMA";
        drop_in.require(CHECK, text, "RestrictAddressFamilies=AF_NETLINK");
    } else {
        let text = "AF_UNIX is allowed; without AF_NETLINK each new lane reads /proc/net/tcp, \
                    which is slow among thousands of connections";
        drop_in.findings.fine(CHECK, text);
    }
}

pub fn check_calls(unit: &Unit, has_folder: bool, has_rdma: bool, drop_in: &mut DropIn<'_>) {
    const CHECK: &str = "system-calls";
    let lines = unit.values("SystemCallFilter");
    if lines.is_empty() {
        return drop_in.findings.fine(CHECK, "no filter");
    }
    let groups = match describe_groups() {
        Ok(groups) => groups,
        Err(error) => {
            let remedy = "Compare SystemCallFilter= with the list in librsrust(7).";
            return drop_in.findings.warn(CHECK, format_args!("not checked: {error:#}"), remedy);
        }
    };
    let list = List::read(&lines, |name| members(&groups, name), &["@default"]);
    let needed = rsrust_syscalls::needed(has_folder, has_rdma);
    let missing: BTreeSet<_> =
        needed.map(|call| call.name()).filter(|n| !list.permits(n)).collect();
    if missing.is_empty() {
        return drop_in.findings.fine(CHECK, "the filter allows all that the library uses");
    }
    let names = Vec::from_iter(missing).join(" ");
    let text = format_args!("SystemCallFilter= forbids {names}");
    drop_in.require(CHECK, text, format_args!("SystemCallFilter={names}"));
}

/// Each group's name on a line, and its members indented below.
fn describe_groups() -> anyhow::Result<String> {
    let mut command = Command::new("systemd-analyze");
    command.args(["--no-pager", "syscall-filter"]).env("SYSTEMD_COLORS", "0");
    let output = command.output().context("cannot run systemd-analyze")?;
    ensure!(output.status.success(), "systemd-analyze ended with {}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn members(groups: &str, name: &str) -> Vec<String> {
    if !name.starts_with('@') {
        return vec![name.into()];
    }
    let below = groups.lines().skip_while(|line| *line != name).skip(1);
    let own = below.take_while(|line| line.starts_with(' ')).map(str::trim);
    own.filter(|line| !line.starts_with('#')).flat_map(|member| members(groups, member)).collect()
}
