//! A running process: what it has loaded, how it is confined, and what became of its connections.

use std::fs;

use anyhow::{Context, bail};
use procfs::ProcError;
use procfs::process::{MMapPath, Process};
use rsrust_status::{Path, Reason, Totals};

use super::check_settings;
use crate::advice::{advice, describe};
use crate::cli::ProcessFilter;
use crate::doctor::Findings;
use crate::library;
use crate::observe::{namespace, status_of, survey};
use crate::output::short_size;

pub fn check_process(pid: u32, findings: &mut Findings) -> anyhow::Result<()> {
    let (process, maps) = match Process::new(pid.cast_signed()).and_then(|p| Ok((p.maps()?, p))) {
        Ok((maps, process)) => (process, maps),
        Err(ProcError::NotFound(_)) => bail!("there is no process {pid}"),
        Err(ProcError::PermissionDenied(_)) => bail!("only root may read process {pid}"),
        Err(error) => bail!("cannot read process {pid}: {error}"),
    };
    let for_unit = unit_of(&process).map_or(String::new(), |unit| {
        format!(" `rsrust doctor --unit {unit}` prints the drop-in.")
    });
    let loaded = maps.iter().find_map(|map| match &map.pathname {
        MMapPath::Path(path) if path.to_string_lossy().contains(library::FILE_NAME) => Some(path),
        _ => None,
    });
    match loaded {
        Some(path) => findings.fine("preload", path.display()),
        None => findings.fail(
            "preload",
            "the library is not loaded",
            format_args!("Restart it under `rsrust run`, or with LD_PRELOAD.{for_unit}"),
        ),
    }
    let environment = process.environ().context("cannot read its environment")?;
    let settings = check_settings(&environment, format!("/proc/{pid}/root").as_ref(), findings);

    let board = survey(&ProcessFilter { pids: vec![pid] })?.processes.pop();
    let totals = board.map(|process| process.status.totals()).unwrap_or_default();
    check_confinement(pid, &totals, &for_unit, findings);
    if settings.rendezvous.is_none() {
        check_network(pid, findings);
    }
    if loaded.is_some() {
        check_connections(&totals, findings);
    }
    Ok(())
}

fn unit_of(process: &Process) -> Option<String> {
    let groups = process.cgroups().ok()?.0;
    let mut parts = groups.iter().flat_map(|group| group.pathname.rsplit('/'));
    parts.find(|part| part.ends_with(".service") && !part.starts_with("user@")).map(String::from)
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
            Reason::NotBusy | Reason::Connecting => findings.fine(CHECK, text),
            _ => findings.warn(CHECK, text, advice(reason).remedy),
        }
    }
}
