//! `rsrust metrics`: the Prometheus text format, version 0.0.4.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::process::ExitCode;

use rsrust_status::{Connection, Path, Reason, Totals};
use serde_json::{Map, Value, json};

use super::processes::{Process, name_of, read_service, survey, unit_of};
use super::tree;
use crate::cli::Metrics;
use crate::output::print_json;

/// Labels beyond the subject's own, and the value.
type Sample = (Vec<(&'static str, &'static str)>, u64);

/// A process or a service.
#[derive(Default)]
struct Subject {
    labels: Vec<(&'static str, Value)>,
    open: Vec<Connection>,
    closed: Totals,
    /// Of these, only the bytes count.
    all: Totals,
}

struct Family {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    samples: fn(&Subject) -> Vec<Sample>,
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
            let mut totals = status.closed.clone();
            status.open.iter().for_each(|connection| totals.add_connection(connection));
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

pub fn metrics(options: &Metrics, json: bool, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let subjects = match options.by_service {
        true => services(&options.processes.pids)?,
        false => survey(&options.processes)?.processes.into_iter().map(process).collect(),
    };
    if json {
        let families =
            FAMILIES.iter().map(|family| (family.name.into(), family.to_json(&subjects)));
        print_json(out, &Value::Object(families.collect()))?;
    } else {
        FAMILIES.iter().try_for_each(|family| family.print(&subjects, out))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn process(Process { pid, name, status, .. }: Process) -> Subject {
    let (labels, all) = (vec![("pid", json!(pid)), ("process", json!(name))], status.totals());
    Subject { labels, open: status.open, closed: status.closed, all }
}

/// A service is named after its systemd unit, or else after the first of its processes.
fn services(roots: &[u32]) -> anyhow::Result<Vec<Subject>> {
    let pids = tree::with_descendants(if roots.is_empty() { &[0] } else { roots })?;
    let (mut services, mut names) = (BTreeMap::<String, Subject>::new(), BTreeMap::new());
    let mut counted = BTreeSet::new();
    for (pid, (inode, stated)) in pids.into_iter().filter_map(|pid| Some((pid, read_service(pid)?)))
    {
        let name = names
            .entry(inode)
            .or_insert_with(|| unit_of(pid).or_else(|| name_of(pid)).unwrap_or_default());
        let service = services.entry(name.clone()).or_default();
        service.labels = vec![("service", json!(name))];
        if counted.insert(inode) {
            service.closed.add(&stated.totals);
            service.all.add(&stated.totals);
        }
        service.open.extend(Process::read(pid).into_iter().flatten().flat_map(|it| it.status.open));
    }
    Ok(services.into_values().collect())
}

impl Family {
    fn print(&self, subjects: &[Subject], out: &mut impl Write) -> io::Result<()> {
        let Self { name, kind, help, .. } = self;
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        for (labels, value) in self.labelled(subjects) {
            let pair = |(label, value): (&str, Value)| {
                let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                format!("{label}=\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
            };
            let pairs: Vec<_> = labels.into_iter().map(pair).collect();
            writeln!(out, "{name}{{{}}} {value}", pairs.join(","))?;
        }
        Ok(())
    }

    fn to_json(&self, subjects: &[Subject]) -> Value {
        let entry = |(labels, value): (Vec<(&str, Value)>, u64)| {
            let fields = labels.into_iter().chain([("value", json!(value))]);
            Value::Object(fields.map(|(label, value)| (label.into(), value)).collect::<Map<_, _>>())
        };
        self.labelled(subjects).into_iter().map(entry).collect()
    }

    fn labelled(&self, subjects: &[Subject]) -> Vec<(Vec<(&'static str, Value)>, u64)> {
        let mut all = Vec::new();
        for subject in subjects {
            for (labels, value) in (self.samples)(subject) {
                let labels = labels.into_iter().map(|(label, text)| (label, json!(text)));
                all.push((subject.labels.iter().cloned().chain(labels).collect(), value));
            }
        }
        all
    }
}

fn bytes(Subject { all: totals, .. }: &Subject) -> Vec<Sample> {
    let both_directions = |&path: &Path| {
        [("sent", totals.traffic(path).sent), ("received", totals.traffic(path).received)].map(
            |(direction, bytes)| (vec![("path", path.name()), ("direction", direction)], bytes),
        )
    };
    Path::ALL.iter().flat_map(both_directions).collect()
}

fn open_on(status: &Subject, path: Path) -> impl Iterator<Item = &Connection> {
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
