//! `rsrust ss`.

use std::io::{self, Write};
use std::process::ExitCode;

use rsrust_status::{Backlog, Connection, Failure, Path, Reason};
use serde_json::{Map, Value, json};

use super::processes::{Process, survey};
use super::sockets::{Socket, SocketTables};
use super::{links, namespace};
use crate::advice::{self, describe, failure_json};
use crate::cli::Ss;
use crate::forecast::Forecast;
use crate::output::{Table, print_json, print_wrapped, short_size, warn};

struct Row<'a> {
    process: &'a Process,
    connection: &'a Connection,
    memory: Option<u64>,
    socket: Option<Socket>,
}

pub fn ss(options: &Ss, json: bool, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let netns = options.netns.as_deref().map(namespace::find).transpose()?;
    let survey = survey(&options.processes)?;
    let mut tables = SocketTables::default();
    let (mut rows, mut links) = (Vec::new(), Vec::new());
    for process in survey.processes.iter().filter(|p| netns.is_none() || p.netns == netns) {
        for (connection, &memory) in process.status.open.iter().zip(&process.memory) {
            let socket = tables.find(process.pid, connection.fd);
            rows.push(Row { process, connection, memory, socket });
        }
        links.extend(process.status.links.iter().map(|link| links::Row { process, link }));
    }
    rows.retain(|row| row.is_selected(options));
    links.retain(|row| options.path.is_none_or(|path| path == row.link.path));
    // A link has no port.
    let links = options.port.is_none().then_some(links);

    let forecast = |process: &&Process| {
        rows.iter().any(|row| row.process.pid == process.pid)
            || options.port.is_none() && netns.is_none()
    };
    let forecasts: Vec<_> = (survey.processes.iter().filter(forecast))
        .filter_map(|process| Some((process, Forecast::of(&process.status.totals())?)))
        .collect();

    if json {
        let connections: Vec<_> = rows.iter().map(Row::to_json).collect();
        let mut report = json!({ "connections": connections });
        for (process, forecast) in &forecasts {
            report["forecasts"][process.pid.to_string()] = forecast.to_json();
        }
        if let Some(links) = links {
            report["links"] = links.iter().map(links::Row::to_json).collect();
        }
        print_json(out, &report)?;
        return Ok(ExitCode::SUCCESS);
    }
    print_table(&rows, out)?;
    if let Some(links) = links.filter(|links| !links.is_empty()) {
        writeln!(out)?;
        links::print_table(&links, out)?;
    }
    for (process, forecast) in forecasts {
        writeln!(out)?;
        print_wrapped(out, "", &format!("{} ({}): {forecast}", process.name, process.pid))?;
    }
    if options.explain {
        for &reason in Reason::ALL {
            if rows.iter().any(|row| row.reason() == Some(reason)) {
                writeln!(out)?;
                advice::print(out, reason)?;
            }
        }
    }
    if survey.processes.is_empty() {
        out.flush()?;
        let hint = if survey.some_hidden { "; only root sees those of other users" } else { "" };
        warn(format_args!("found no preloaded process that has had a TCP connection{hint}"));
    }
    Ok(ExitCode::SUCCESS)
}

fn print_table(rows: &[Row<'_>], out: &mut impl Write) -> io::Result<()> {
    let mut table = Table::new(&[
        "Process", ">PID", ">FD", ">NetNS", "State", ">Unread", ">Unsent", "Local", "Peer", "Path",
        ">Memory", ">RDMA-B", ">SHM-B", ">TCP-B", "Reason",
    ]);
    rows.iter().for_each(|row| table.add(row.cells()));
    table.print(out)
}

/// Such as `rdma:mlx5_0`.
pub fn path_with_device(connection: &Connection) -> String {
    match connection.path {
        Path::Rdma => format!("rdma:{}", connection.device()),
        path => path.name().into(),
    }
}

impl Row<'_> {
    fn is_selected(&self, options: &Ss) -> bool {
        let has_port =
            |port| self.socket.is_some_and(|s| [s.local.port(), s.peer.port()].contains(&port));
        options.port.is_none_or(has_port) && options.path.is_none_or(|p| p == self.connection.path)
    }

    fn reason(&self) -> Option<Reason> {
        self.connection.reason.filter(|_| self.connection.path == Path::Tcp)
    }

    /// The failure behind the present reason, not an older one.
    fn failure(&self) -> Option<Failure> {
        self.connection.failure.filter(|failure| Some(failure.reason) == self.reason())
    }

    fn ring_size(&self) -> Option<u64> {
        (self.connection.path != Path::Tcp).then_some(self.connection.ring_size)
    }

    /// In the lane and in the kernel together.
    fn backlog(&self) -> Backlog {
        let (lane, kernel) =
            (self.connection.backlog, self.socket.map(|it| it.backlog).unwrap_or_default());
        Backlog {
            unread: lane.unread.saturating_add(kernel.unread),
            unsent: lane.unsent.saturating_add(kernel.unsent),
        }
    }

    fn cells(&self) -> [String; 15] {
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
        let bytes = |path| short_size(self.connection.traffic(path).both_ways());
        let reason = self.reason().map(|reason| match self.failure() {
            Some(failure) => format!("{} ({})", reason.name(), describe(&failure)),
            None => reason.name().into(),
        });
        [
            self.process.name.clone(),
            self.process.pid.to_string(),
            self.connection.fd.to_string(),
            or_dash(self.process.netns.map(|number| number.to_string())),
            self.socket.map_or("UNCONN", |socket| socket.state).into(),
            short_size(self.backlog().unread),
            short_size(self.backlog().unsent),
            or_dash(self.socket.map(|socket| socket.local.to_string())),
            or_dash(self.socket.map(|socket| socket.peer.to_string())),
            path_with_device(self.connection),
            or_dash(self.memory.map(short_size)),
            bytes(Path::Rdma),
            bytes(Path::Shm),
            bytes(Path::Tcp),
            or_dash(reason),
        ]
    }

    fn to_json(&self) -> Value {
        let Self { process, connection, memory, socket } = self;
        let traffic = |&path: &Path| {
            let bytes = connection.traffic(path);
            (path.name().to_owned(), json!({ "sent": bytes.sent, "received": bytes.received }))
        };
        let charge = |(reason, bytes): (Reason, u64)| (reason.name().to_owned(), json!(bytes));
        json!({
            "process": process.name,
            "pid": process.pid,
            "fd": connection.fd,
            "netns": process.netns,
            "role": connection.role.name(),
            "state": socket.map_or("UNCONN", |socket| socket.state),
            "local": socket.map(|socket| socket.local.to_string()),
            "peer": socket.map(|socket| socket.peer.to_string()),
            "path": connection.path.name(),
            "device": (connection.path == Path::Rdma).then(|| connection.device()),
            "ring_size": self.ring_size(),
            "memory": memory,
            "unread": self.backlog().unread,
            "unsent": self.backlog().unsent,
            "bytes": Path::ALL.iter().map(traffic).collect::<Map<_, _>>(),
            "reason": self.reason().map(Reason::name),
            "failure": self.failure().as_ref().map(failure_json),
            "tcp_bytes_by_reason": connection.tcp_bytes_by_reason().map(charge).collect::<Map<_, _>>(),
        })
    }
}
