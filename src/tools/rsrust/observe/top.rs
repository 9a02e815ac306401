//! `rsrust top`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use rsrust_status::{Path, Traffic};
use serde_json::{Value, json};

use super::processes::survey;
use super::sockets::SocketTables;
use super::ss::path_with_device;
use crate::cli::Top;
use crate::output::{Table, print_json, short_size};

const PATHS: [Path; 3] = [Path::Rdma, Path::Shm, Path::Tcp];
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// The title, the headings and the cursor's line.
const OTHER_LINES: usize = 3;

/// A board, and for a connection its slot and generation.
type Identity = (u64, Option<(u32, u64)>);

struct Row {
    identity: Identity,
    process: String,
    pid: u32,
    subject: Subject,
    /// By `PATHS`: bytes so far, or bytes a second after `into_rates`.
    traffic: [Traffic; 3],
}

enum Subject {
    Process { open: usize, on_lanes: usize },
    Connection { peer: Option<String>, path: String },
}

pub fn top(options: &Top, json: bool, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let counts = |rows: &[Row]| rows.iter().map(|row| (row.identity, row.traffic)).collect();
    let mut earlier: HashMap<_, _> = counts(&sample(options)?);
    let mut then = Instant::now();
    for _ in 0..options.iterations.unwrap_or(u64::MAX) {
        thread::sleep(options.delay);
        let (rows, now) = (sample(options)?, Instant::now());
        let (latest, seconds) = (counts(&rows), (now - then).as_secs_f64());
        let mut rows: Vec<_> =
            rows.into_iter().map(|row| row.into_rates(&earlier, seconds)).collect();
        rows.sort_by_key(|row| {
            Reverse(row.traffic.map(|t| u128::from(t.both_ways())).iter().sum::<u128>())
        });
        if json {
            let rows: Vec<_> = rows.iter().map(Row::to_json).collect();
            print_json(out, &json!({ "seconds": seconds, "rows": rows }))?;
        } else {
            draw(&rows, options, out)?;
        }
        out.flush()?;
        (earlier, then) = (latest, now);
    }
    Ok(ExitCode::SUCCESS)
}

/// A process's row includes connections too short to be seen in any sample.
fn sample(options: &Top) -> anyhow::Result<Vec<Row>> {
    let (mut rows, mut tables) = (Vec::new(), SocketTables::default());
    for process in survey(&options.processes)?.processes {
        let (pid, open) = (process.pid, &process.status.open);
        let mut add = |slot, subject, traffic| {
            let (identity, process) = ((process.board, slot), process.name.clone());
            rows.push(Row { identity, process, pid, subject, traffic });
        };
        if options.connections {
            for connection in open {
                let peer = tables.find(pid, connection.fd).map(|socket| socket.peer.to_string());
                add(
                    Some((connection.index, connection.generation)),
                    Subject::Connection { peer, path: path_with_device(connection) },
                    PATHS.map(|path| connection.traffic(path)),
                );
            }
        } else {
            let on_lanes = open.iter().filter(|connection| connection.path != Path::Tcp).count();
            let totals = process.status.totals();
            let traffic = PATHS.map(|path| totals.traffic(path));
            add(None, Subject::Process { open: open.len(), on_lanes }, traffic);
        }
    }
    Ok(rows)
}

fn draw(rows: &[Row], options: &Top, out: &mut impl Write) -> io::Result<()> {
    let screen = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0);
    let room =
        screen.map_or(usize::MAX, |size| usize::from(size.ws_row).saturating_sub(OTHER_LINES));
    let subject = if options.connections { ["Peer", "Path"] } else { [">Open", ">Lanes"] };
    let rates = [">RDMA-out", ">RDMA-in", ">SHM-out", ">SHM-in", ">TCP-out", ">TCP-in"];
    let mut table = Table::new(&[&["Process", ">PID"][..], &subject, &rates].concat());
    rows.iter().take(room).for_each(|row| table.add(row.cells()));

    let start = if screen.is_some() { CLEAR_SCREEN } else { "\n" };
    writeln!(out, "{start}Bytes a second, {} of {} rows", rows.len().min(room), rows.len())?;
    table.print(out)
}

impl Row {
    fn into_rates(mut self, earlier: &HashMap<Identity, [Traffic; 3]>, seconds: f64) -> Self {
        let rate = |now: u64, before| (now.saturating_sub(before) as f64 / seconds) as u64;
        let earlier = earlier.get(&self.identity).copied().unwrap_or_default();
        for (now, before) in self.traffic.iter_mut().zip(earlier) {
            now.sent = rate(now.sent, before.sent);
            now.received = rate(now.received, before.received);
        }
        self
    }

    fn cells(&self) -> impl Iterator<Item = String> {
        let subject = match &self.subject {
            Subject::Process { open, on_lanes } => [open.to_string(), on_lanes.to_string()],
            Subject::Connection { peer, path } => {
                [peer.clone().unwrap_or("-".into()), path.clone()]
            }
        };
        let rates = self.traffic.iter().flat_map(|rate| [rate.sent, rate.received]).map(short_size);
        [self.process.clone(), self.pid.to_string()].into_iter().chain(subject).chain(rates)
    }

    fn to_json(&self) -> Value {
        let mut row = match &self.subject {
            Subject::Process { open, on_lanes } => json!({ "open": open, "on_lanes": on_lanes }),
            Subject::Connection { peer, path } => json!({ "peer": peer, "path": path }),
        };
        row["process"] = json!(self.process);
        row["pid"] = json!(self.pid);
        for (path, rate) in PATHS.iter().zip(self.traffic) {
            row["bytes_per_second"][path.name()] =
                json!({ "sent": rate.sent, "received": rate.received });
        }
        row
    }
}
