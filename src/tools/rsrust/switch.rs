//! `rsrust off` and `rsrust on`.
//!
//! Each process's [`Switch`] keeps new lanes from starting. The lanes in shared memory are then closed
//! from outside, so that a process need not be running. Its service thread ends those on RDMA.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, bail};
use procfs::process::LimitValue;
use rsrust_settings::{HOST_SWITCH, Switch};
use rsrust_status::{Connection, Path, Role};
use rustix::process::{Gid, Pid, Resource, Rlimit, Uid, geteuid, prlimit};
use serde_json::json;

use crate::cli::Target;
use crate::observe::{Process, SharedLanes, SocketTables, has_library, name_of, status_of, tree};
use crate::output::{Table, print_json, warn};

/// How long lanes get to end before they are reported as still in use.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(5);
/// A process may fork just before it is switched, so the processes are listed again.
const MOST_PASSES: usize = 16;

struct Change {
    name: String,
    before: Switch,
    after: Switch,
    /// The lanes that it had and that are switched off, and how many of those have not ended.
    lanes: usize,
    lanes_left: usize,
}

pub fn set(
    target: &Target,
    is_off: bool,
    json: bool,
    out: &mut impl Write,
) -> anyhow::Result<ExitCode> {
    if let Some(pid) = target.pids.iter().find(|pid| name_of(**pid).is_none()) {
        bail!("there is no process {pid}");
    }
    let host_changed = target.host && set_host(is_off).context(HOST_SWITCH)?;
    let (mut changes, mut refusals) = (BTreeMap::new(), BTreeMap::new());
    for _ in 0..MOST_PASSES {
        let mut new = chosen(target)?;
        new.retain(|pid| !changes.contains_key(pid) && !refusals.contains_key(pid));
        for &pid in &new {
            match switch_process(pid, target.port, is_off) {
                Ok(change) => _ = changes.insert(pid, change),
                Err(error) => _ = refusals.insert(pid, error),
            }
        }
        if new.iter().all(|pid| changes.get(pid).is_none_or(|it| it.before == it.after)) {
            break;
        }
    }
    // One that has ended meanwhile needs no switch.
    refusals.retain(|pid, _| name_of(*pid).is_some());
    if is_off {
        end_lanes(&mut changes);
    }

    print(&changes, host_changed.then_some(is_off), json, out)?;
    out.flush()?;
    refusals.iter().for_each(|(pid, error)| warn(format_args!("process {pid}: {error:#}")));
    if !is_off && fs::exists(HOST_SWITCH).unwrap_or(false) {
        warn(format_args!("{HOST_SWITCH} keeps this host off; undo that with `rsrust on --host`"));
    }
    let is_whole = refusals.is_empty() && changes.values().all(|it| it.lanes_left == 0);
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns whether that changed anything.
fn set_host(is_off: bool) -> io::Result<bool> {
    let outcome = match is_off {
        true => fs::File::create_new(HOST_SWITCH).map(drop),
        false => fs::remove_file(HOST_SWITCH),
    };
    let unchanged = if is_off { ErrorKind::AlreadyExists } else { ErrorKind::NotFound };
    outcome
        .map(|()| true)
        .or_else(|error| if error.kind() == unchanged { Ok(false) } else { Err(error) })
}

/// A process without the library passes its switch on to those that it starts.
fn chosen(target: &Target) -> anyhow::Result<Vec<u32>> {
    let mut pids =
        if target.pids.is_empty() { tree::all()? } else { tree::with_descendants(&target.pids)? };
    let is_concerned = |pid: u32| {
        has_library(pid)
            || is_own_or_root(pid) && switch_of(pid).is_ok_and(|(switch, _)| switch != Switch::ON)
    };
    pids.retain(|pid| {
        *pid != std::process::id() && (!target.pids.is_empty() || is_concerned(*pid))
    });
    Ok(pids)
}

fn is_own_or_root(pid: u32) -> bool {
    geteuid().is_root() || status_of(pid).is_some_and(|status| status.ruid == geteuid().as_raw())
}

/// With the hard limit, which `None` means there is none of.
pub fn switch_of(pid: u32) -> anyhow::Result<(Switch, Option<u64>)> {
    let limit = procfs::process::Process::new(pid.cast_signed())?.limits()?.max_file_locks;
    let number = |value| if let LimitValue::Value(number) = value { Some(number) } else { None };
    Ok((number(limit.soft_limit).map_or(Switch::ON, Switch::from_limit), number(limit.hard_limit)))
}

fn switch_process(pid: u32, port: Option<u16>, is_off: bool) -> anyhow::Result<Change> {
    let (name, (before, maximum)) = (name_of(pid).unwrap_or_default(), switch_of(pid)?);
    let after = match port {
        Some(port) => before.with_port(port, is_off).with_context(|| {
            format!("it is {before}, and can hold only {} ports", Switch::MOST_PORTS)
        })?,
        None if is_off => Switch::OFF,
        None => Switch::ON,
    };
    // A busy process may end its lanes before we look again.
    let status = Process::read(pid).ok().flatten();
    let lanes = status
        .filter(|_| is_off)
        .map_or(0, |it| lanes_to_end(&it, after, &mut SocketTables::default()).len());
    if !is_own_or_root(pid) {
        bail!("only its own user or root may switch it");
    } else if after != Switch::ON && maximum.is_some() {
        bail!(
            "its hard limit on file locks (`ulimit -Hx`) must be unlimited, as the switch is kept there"
        );
    } else if after != before {
        let current = (after != Switch::ON).then(|| after.to_limit());
        set_limit(pid, Rlimit { current, maximum }).context("the kernel refuses")?;
    }
    Ok(Change { name, before, after, lanes, lanes_left: 0 })
}

/// In a container root lacks CAP_SYS_RESOURCE, so a thread of its own takes the process's real ids.
fn set_limit(pid: u32, limit: Rlimit) -> io::Result<()> {
    let status = status_of(pid).ok_or(ErrorKind::NotFound)?;
    let set = move || {
        if geteuid().is_root() {
            let _ = rustix::thread::set_thread_res_gid(Gid::from_raw(status.rgid), None, None);
            let _ = rustix::thread::set_thread_res_uid(Uid::from_raw(status.ruid), None, None);
        }
        prlimit(Pid::from_raw(pid.cast_signed()), Resource::Locks, limit)
    };
    Ok(thread::spawn(set).join().expect("it does not panic").map(drop)?)
}

/// A lane that was being set up may appear after the first look, so there are at least two.
fn end_lanes(changes: &mut BTreeMap<u32, Change>) {
    let deadline = Instant::now() + PATIENCE;
    for look in 0.. {
        let mut tables = SocketTables::default();
        for (pid, change) in changes.iter_mut().filter(|(_, it)| look < 2 || it.lanes_left > 0) {
            (change.lanes_left, change.lanes) = match Process::read(*pid) {
                Ok(Some(process)) => {
                    let (found, closed) = close_lanes(&process, change.after, &mut tables);
                    (found - closed, change.lanes.max(found))
                }
                _ => (0, change.lanes),
            };
        }
        if look > 0 && changes.values().all(|it| it.lanes_left == 0) || Instant::now() > deadline {
            return;
        }
        thread::sleep(PAUSE);
    }
}

fn lanes_to_end<'a>(
    process: &'a Process,
    switch: Switch,
    tables: &mut SocketTables,
) -> Vec<&'a Connection> {
    let is_off = |connection: &&Connection| {
        switch == Switch::OFF
            || tables.find(process.pid, connection.fd).is_some_and(|socket| {
                let server =
                    if connection.role == Role::Server { socket.local } else { socket.peer };
                switch.is_off_for(server.port())
            })
    };
    process.status.open.iter().filter(|it| it.path != Path::Tcp).filter(is_off).collect()
}

/// Returns how many lanes the switch is off for, and how many of those it has closed.
fn close_lanes(process: &Process, switch: Switch, tables: &mut SocketTables) -> (usize, usize) {
    let lanes = lanes_to_end(process, switch, tables);
    let shared = (!lanes.is_empty()).then(|| SharedLanes::of(process));
    (
        lanes.len(),
        lanes.iter().filter(|it| shared.as_ref().is_some_and(|shared| shared.close(it))).count(),
    )
}

fn print(
    changes: &BTreeMap<u32, Change>,
    host_is_now_off: Option<bool>,
    json: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    if json {
        let entry = |(pid, Change { name, before, after, lanes, lanes_left }): (&u32, &Change)| {
            json!({
                "pid": pid,
                "process": name,
                "before": before.to_string(),
                "after": after.to_string(),
                "lanes_ended": lanes - lanes_left,
                "lanes_left": lanes_left,
            })
        };
        let (processes, host_changed) =
            (changes.iter().map(entry).collect::<Vec<_>>(), host_is_now_off.is_some());
        return print_json(out, &json!({ "processes": processes, "host_changed": host_changed }));
    }
    match host_is_now_off {
        Some(true) => {
            writeln!(out, "Made {HOST_SWITCH}: programs that start later stay on TCP too.")?
        }
        Some(false) => writeln!(out, "Removed {HOST_SWITCH}.")?,
        None => {}
    }
    if changes.is_empty() {
        return writeln!(out, "No process was switched.");
    }
    let mut table =
        Table::new(&["Process", ">PID", "Was", "Now", ">Moved to TCP", ">Not yet moved"]);
    for (pid, Change { name, before, after, lanes, lanes_left }) in changes {
        let counts = [lanes - lanes_left, *lanes_left].map(|count| count.to_string());
        table.add(
            [name.clone(), pid.to_string(), before.to_string(), after.to_string()]
                .into_iter()
                .chain(counts),
        );
    }
    table.print(out)
}
