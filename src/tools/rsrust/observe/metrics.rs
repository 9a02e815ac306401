//! `rsrust metrics`: the Prometheus text format, version 0.0.4.

use std::io::{self, Write};
use std::process::ExitCode;

use rsrust_status::{Connection, Path, Reason, Snapshot};
use serde_json::{Map, Value};

use super::processes::{Process, survey};
use crate::cli::ProcessFilter;
use crate::output::print_json;

/// Labels beyond the process's own, and the value.
type Sample = (Vec<(&'static str, &'static str)>, u64);

struct Family {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    samples: fn(&Snapshot) -> Vec<Sample>,
}

const FAMILIES: [Family; 7] = [
    Family {
        name: "rsrust_bytes_total",
        kind: "counter",
        help: "Payload bytes by path and direction.",
        samples: bytes,
    },
    Family {
        name: "rsrust_open_connections",
        kind: "gauge",
        help: "Open connections by the path they are on.",
        samples: |status| by_path(|path| open_on(status, path).count() as u64),
    },
    Family {
        name: "rsrust_closed_connections_total",
        kind: "counter",
        help: "Closed connections by the lane they had, or tcp if they had none.",
        samples: |status| by_path(|path| status.closed.connections(path)),
    },
    Family {
        name: "rsrust_open_tcp_connections",
        kind: "gauge",
        help: "Open connections that are on TCP, by reason.",
        samples: |status| {
            by_reason(|r| open_on(status, Path::Tcp).filter(|c| c.reason == Some(r)).count() as u64)
        },
    },
    Family {
        name: "rsrust_closed_tcp_connections_total",
        kind: "counter",
        help: "Closed connections that never had a lane, by reason.",
        samples: |status| by_reason(|reason| status.closed.kept_on_tcp(reason)),
    },
    Family {
        name: "rsrust_tcp_bytes",
        kind: "gauge",
        help: "Payload bytes left on TCP so far, both ways, by reason.",
        samples: |status| {
            let totals = status.totals();
            by_reason(|reason| totals.tcp_bytes(reason))
        },
    },
    Family {
        name: "rsrust_ring_bytes",
        kind: "gauge",
        help: "The sum of the ring sizes of open connections.",
        samples: |status| {
            by_path(|path| open_on(status, path).map(|c| c.ring_size).fold(0, u64::saturating_add))
        },
    },
];

pub fn metrics(
    filter: &ProcessFilter,
    json: bool,
    out: &mut impl Write,
) -> anyhow::Result<ExitCode> {
    let processes = survey(filter)?.processes;
    if json {
        let families =
            FAMILIES.iter().map(|family| (family.name.into(), family.to_json(&processes)));
        print_json(out, &Value::Object(families.collect()))?;
    } else {
        FAMILIES.iter().try_for_each(|family| family.print(&processes, out))?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Family {
    fn print(&self, processes: &[Process], out: &mut impl Write) -> io::Result<()> {
        let Self { name, kind, help, samples } = self;
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        for process in processes {
            let escaped = process.name.replace('\\', r"\\").replace('"', "\\\"");
            for (labels, value) in samples(&process.status) {
                write!(out, "{name}{{pid=\"{}\",process=\"{escaped}\"", process.pid)?;
                labels.iter().try_for_each(|(label, text)| write!(out, ",{label}=\"{text}\""))?;
                writeln!(out, "}} {value}")?;
            }
        }
        Ok(())
    }

    fn to_json(&self, processes: &[Process]) -> Value {
        let mut entries = Vec::new();
        for process in processes {
            for (labels, value) in (self.samples)(&process.status) {
                let mut entry: Map<_, _> =
                    labels.iter().map(|&(k, v)| (k.into(), v.into())).collect();
                entry.insert("pid".into(), process.pid.into());
                entry.insert("process".into(), process.name.clone().into());
                entry.insert("value".into(), value.into());
                entries.push(Value::Object(entry));
            }
        }
        Value::Array(entries)
    }
}

fn bytes(status: &Snapshot) -> Vec<Sample> {
    let totals = status.totals();
    let both_directions = |&path: &Path| {
        [("sent", totals.traffic(path).sent), ("received", totals.traffic(path).received)].map(
            |(direction, bytes)| (vec![("path", path.name()), ("direction", direction)], bytes),
        )
    };
    Path::ALL.iter().flat_map(both_directions).collect()
}

fn open_on(status: &Snapshot, path: Path) -> impl Iterator<Item = &Connection> {
    status.open.iter().filter(move |connection| connection.path == path)
}

fn by_path(value: impl Fn(Path) -> u64) -> Vec<Sample> {
    Path::ALL.iter().map(|&path| (vec![("path", path.name())], value(path))).collect()
}

/// Leaves out the reasons that have not occurred, which are most of them.
fn by_reason(value: impl Fn(Reason) -> u64) -> Vec<Sample> {
    let all = Reason::ALL.iter().map(|&reason| (vec![("reason", reason.name())], value(reason)));
    all.filter(|(_, value)| *value > 0).collect()
}
