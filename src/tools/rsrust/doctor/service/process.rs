//! A running process and its descendants: what they have loaded, the settings that they state, how
//! they are confined, and what became of their connections.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;

use anyhow::{Context, bail};
use procfs::ProcError;
use procfs::process::{MMapPath, Process};
use rsrust_settings::{HOST_SWITCH, Key, Switch};
use rsrust_status::{Path, Reason, Totals};

use super::{Environment, load_settings};
use crate::advice::{advice, describe};
use crate::doctor::Findings;
use crate::forecast::Forecast;
use crate::observe::{
    self, SocketTables, has_library, namespace, read_service, status_of, tree, unit_of,
};
use crate::output::short_size;
use crate::run::{Reach, reach};
use crate::{library, switch};

pub fn check_process(pid: u32, findings: &mut Findings) -> anyhow::Result<()> {
    let (process, maps) = match Process::new(pid.cast_signed()).and_then(|p| Ok((p.maps()?, p))) {
        Ok((maps, process)) => (process, maps),
        Err(ProcError::NotFound(_)) => bail!("there is no process {pid}"),
        Err(ProcError::PermissionDenied(_)) => bail!("only root may read process {pid}"),
        Err(error) => bail!("cannot read process {pid}: {error}"),
    };
    let environment = process.environ().context("cannot read its environment")?;
    let for_unit = unit_of(pid).map_or(String::new(), |unit| {
        format!(" `rsrust doctor --unit {unit}` prints the drop-in.")
    });
    let mut pids = tree::with_descendants(&[pid])?;
    pids.retain(|pid| *pid != std::process::id());
    let loaded = maps.iter().find_map(|map| match &map.pathname {
        MMapPath::Path(path) if path.to_string_lossy().contains(library::FILE_NAME) => Some(path),
        _ => None,
    });
    let preloaded: Vec<_> = pids.iter().copied().filter(|pid| has_library(*pid)).collect();
    match (loaded, preloaded.first()) {
        (Some(path), _) => findings.fine("preload", path.display()),
        (None, Some(child)) => {
            findings.fine("preload", format_args!("its descendant {child} has the library"))
        }
        (None, None) => explain_absence(pid, &environment, &for_unit, findings),
    }
    check_bare_descendants(&pids[1.min(pids.len())..], findings);

    let (stated, totals) = gather(&preloaded);
    for (settings, pids) in &stated {
        let whose = if stated.len() > 1 { format!(", in {}", list(pids)) } else { String::new() };
        findings.fine("settings", format_args!("{settings}{whose}"));
    }
    if stated.is_empty() && !preloaded.is_empty() {
        explain_silence(pid, &preloaded, &environment, findings);
    }
    check_switch(pid, &preloaded, findings);
    check_confinement(pid, &totals, &for_unit, findings);
    if !stated.keys().any(|settings| settings.contains(Key::Rendezvous.name())) {
        check_network(pid, findings);
    }
    if !preloaded.is_empty() {
        check_connections(&totals, findings);
    }
    Ok(())
}

/// Each statement of settings with the processes that make it, and the totals of them all. Those
/// of workers that have ended are among them.
fn gather(pids: &[u32]) -> (BTreeMap<String, Vec<u32>>, Totals) {
    let (mut stated, mut totals) = (BTreeMap::<_, Vec<_>>::new(), Totals::default());
    let mut counted = BTreeSet::new();
    for &pid in pids {
        let Some((inode, service)) = read_service(pid) else { continue };
        stated.entry(service.settings).or_default().push(pid);
        if counted.insert(inode) {
            totals.add(&service.totals);
        }
        if let Ok(Some(process)) = observe::Process::read(pid) {
            totals.add_beside_service(&process.status);
        }
    }
    (stated, totals)
}

fn list(pids: &[u32]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<_> = pids.iter().take(SHOWN).map(u32::to_string).collect();
    format!("process {}{}", shown.join(", "), if pids.len() > SHOWN { " and others" } else { "" })
}

fn explain_absence(pid: u32, environment: &Environment, for_unit: &str, findings: &mut Findings) {
    let preloads = environment.get(OsStr::new("LD_PRELOAD")).map(|it| it.to_string_lossy());
    let is_named = preloads.is_some_and(|list| list.contains(library::FILE_NAME));
    let (cause, remedy) = match reach(format!("/proc/{pid}/exe").as_ref()) {
        Reach::Never(obstacle) => {
            (format!(": the program {obstacle}"), "Nothing: it stays on TCP.".into())
        }
        Reach::Launcher if is_named => (
            ": it is static Go, and what started it did not have the library, could not find the \
             rsrust command beside it, or may not use ptrace"
                .into(),
            "Put `rsrust run --` right in front of the program. It says what stands in the way."
                .into(),
        ),
        Reach::Preload if is_named => (
            ", although LD_PRELOAD names it".into(),
            "Check that the file is there and readable for that user, in its own file system. \
             The dynamic loader complains on the program's standard error."
                .into(),
        ),
        _ => {
            (String::new(), format!("Restart it under `rsrust run`, or with LD_PRELOAD.{for_unit}"))
        }
    };
    findings.fail("preload", format_args!("the library is not loaded{cause}"), remedy);
}

fn check_bare_descendants(pids: &[u32], findings: &mut Findings) {
    let mut tables = SocketTables::default();
    let bare: Vec<_> =
        pids.iter().copied().filter(|pid| !has_library(*pid) && tables.count(*pid) > 0).collect();
    if let Some(first) = bare.first() {
        let text = format_args!("{} has TCP sockets, but not the library", list(&bare));
        findings.warn("preload", text, format_args!("`rsrust doctor --pid {first}` says why."));
    }
}

/// A process states its settings when it first listens or connects, unless the library is doing nothing.
fn explain_silence(pid: u32, pids: &[u32], environment: &Environment, findings: &mut Findings) {
    let mut tables = SocketTables::default();
    if pids.iter().all(|pid| tables.count(*pid) == 0) {
        return findings.fine("settings", "none stated yet, as it has no TCP socket");
    }
    findings.warn(
        "settings",
        "mode off, in effect: the library has taken up none of its TCP sockets",
        "Look for RSRUST_MODE=off, a bad setting or a seccomp filter at its start. A listener that it \
         inherited counts only from its first connection.",
    );
    for problem in load_settings(environment, format!("/proc/{pid}/root").as_ref()).1 {
        findings.fail("settings", problem, "Mend it, and restart the program.");
    }
}

fn check_switch(root: u32, pids: &[u32], findings: &mut Findings) {
    let mut switched = BTreeMap::<_, Vec<_>>::new();
    for &pid in pids {
        if let Some((switch, _)) = switch::switch_of(pid).ok().filter(|(it, _)| *it != Switch::ON) {
            switched.entry(switch.to_string()).or_default().push(pid);
        }
    }
    for (switch, pids) in switched {
        let text = format_args!("{} is switched {switch}", list(&pids));
        findings.warn("switch", text, format_args!("`rsrust on --pid {root}` undoes that."));
    }
    if fs::exists(format!("/proc/{root}/root{HOST_SWITCH}")).unwrap_or(false) {
        let text = format_args!("{HOST_SWITCH} keeps it on TCP");
        findings.warn("switch", text, "`rsrust on --host` removes that file.");
    }
}

fn check_confinement(pid: u32, totals: &Totals, for_unit: &str, findings: &mut Findings) {
    if status_of(pid).and_then(|status| status.seccomp).is_some_and(|mode| mode > 0) {
        if totals.connections(Path::Shm) > 0 || totals.connections(Path::Rdma) > 0 {
            findings.fine("system-calls", "it has a seccomp filter, and has had lanes under it");
        } else {
            let text = "it has a seccomp filter, and has had no lane under it";
            let remedy = format_args!("{}{for_unit}", advice(Reason::Seccomp).remedy);
            findings.warn("system-calls", text, remedy);
        }
    }
    let map = fs::read_to_string(format!("/proc/{pid}/uid_map")).unwrap_or_default();
    let counts = map.split_whitespace().skip(2).step_by(3).flat_map(str::parse::<u64>);
    let mapped: u64 = counts.sum();
    if mapped < u32::MAX.into() {
        let text = format_args!(
            "its user namespace maps {mapped} of the host's users; peers that run as any other stay on TCP"
        );
        findings.warn("users", text, advice(Reason::UnmappedUser).remedy);
    }
}

fn check_network(pid: u32, findings: &mut Findings) {
    let theirs = namespace::of_process(pid);
    if let Some(number) = theirs.filter(|_| theirs != namespace::of_process(std::process::id())) {
        let text = format_args!("it is in network namespace {number}, and this command is not");
        findings.warn("network", text, advice(Reason::OtherNamespace).remedy);
    }
}

fn check_connections(totals: &Totals, findings: &mut Findings) {
    const CHECK: &str = "connections";
    let path = |&path: &Path| {
        let bytes = short_size(totals.traffic(path).both_ways());
        format!("{} {} ({bytes})", totals.connections(path), path.name())
    };
    findings.fine(CHECK, Path::ALL.iter().rev().map(path).collect::<Vec<_>>().join(", "));
    for reason in totals.reasons_worth_telling() {
        let bytes = short_size(totals.tcp_bytes(reason));
        let step = totals.last_failure(reason).map(|failure| format!(" ({})", describe(&failure)));
        let (name, meaning) = (reason.name(), advice(reason).meaning);
        let text = format_args!("{bytes} on TCP, {name}: {meaning}{}", step.unwrap_or_default());
        match reason {
            Reason::NotBusy | Reason::Connecting | Reason::Observed => findings.fine(CHECK, text),
            // Whether it still is has been said above.
            Reason::SwitchedOff => findings.fine(CHECK, text),
            _ => findings.warn(CHECK, text, advice(reason).remedy),
        }
    }
    Forecast::of(totals).into_iter().for_each(|forecast| findings.fine("forecast", forecast));
}
