//! Gathers the totals of every process that a command starts, and prints them.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::Context;
use rsrust_settings::Key;
use rsrust_status::{MEMFD_NAME, Path, Reason, Snapshot, Summary, Totals};
use serde_json::{Map, Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::advice::{advice, describe, failure_json};
use crate::forecast::Forecast;
use crate::observe::MemFile;
use crate::output::{Table, print_json, print_wrapped, short_size};

pub struct Collector {
    file: NamedTempFile,
    _folder: TempDir,
    /// What has been read of it.
    text: Vec<u8>,
    /// How much of that has been taken in.
    parsed: usize,
    /// The latest totals of each board.
    boards: HashMap<u64, Totals>,
    /// A process that dies of a signal writes no last line, but its board lives on while we hold it.
    held: Vec<(u32, MemFile)>,
    /// Why the library could not reach a program, as sentences.
    pub untouched: BTreeSet<String>,
}

impl Collector {
    /// Workers that change user must be able to append. Others cannot learn the file's name.
    pub fn new() -> anyhow::Result<Self> {
        let folder = TempDir::with_prefix("rsrust-").context("cannot make a temporary folder")?;
        fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
        let file = tempfile::Builder::new().prefix("").rand_bytes(24).tempfile_in(&folder)?;
        fs::set_permissions(&file, Permissions::from_mode(0o622))?;
        let (text, parsed, boards, held, untouched) = Default::default();
        Ok(Self { file, _folder: folder, text, parsed, boards, held, untouched })
    }

    pub fn attach(&self, command: &mut Command) {
        command.env(Key::Summary.variable(), self.file.path());
    }

    /// Takes hold of the boards that have been announced, and lets go of those whose process has.
    pub fn watch(&mut self) {
        let _ = self.file.read_to_end(&mut self.text);
        let end = self.text.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let lines =
            String::from_utf8_lossy(&self.text[std::mem::replace(&mut self.parsed, end)..end]);
        for Summary { pid, board, totals } in lines.lines().filter_map(Summary::parse) {
            if self.boards.insert(board, totals).is_none() {
                let found = MemFile::all_of(pid, MEMFD_NAME, false).unwrap_or_default();
                self.held
                    .extend(found.into_iter().find(|it| it.inode == board).map(|it| (pid, it)));
            }
        }
        for (_, board) in self.held.extract_if(.., |(pid, board)| !board.is_held_by(*pid)) {
            self.boards
                .extend(Snapshot::read(&board.file).map(|seen| (board.inode, seen.totals())));
        }
    }

    pub fn finish(mut self) -> Report {
        self.watch();
        for (_, board) in &self.held {
            self.boards
                .extend(Snapshot::read(&board.file).map(|seen| (board.inode, seen.totals())));
        }
        self.untouched
            .extend(rsrust_go::recorded(&String::from_utf8_lossy(&self.text)).map(From::from));
        let mut totals = Totals::default();
        self.boards.values().for_each(|more| totals.add(more));
        let uncounted = self.boards.values().filter(|it| **it == Totals::default()).count();
        Report { processes: self.boards.len(), uncounted, totals, untouched: self.untouched }
    }
}

pub struct Report {
    processes: usize,
    /// Those that were killed before their boards could be taken hold of.
    uncounted: usize,
    pub totals: Totals,
    untouched: BTreeSet<String>,
}

impl Report {
    pub fn print(&self, json: bool, out: &mut impl Write) -> io::Result<()> {
        if json {
            return print_json(out, &self.to_json());
        }
        self.print_text(out)?;
        if let Some(forecast) = Forecast::of(&self.totals) {
            print_wrapped(out, "Forecast: ", &forecast.to_string())?;
        }
        if self.uncounted > 0 {
            writeln!(
                out,
                "Not counted: {} of the processes, which left no totals.",
                self.uncounted
            )?;
        }
        self.untouched.iter().try_for_each(|why| print_wrapped(out, "On TCP: ", &format!("{why}.")))
    }

    fn share(&self, path: Path) -> f64 {
        self.totals.share_of(self.totals.traffic(path).both_ways())
    }

    fn print_text(&self, out: &mut impl Write) -> io::Result<()> {
        if Path::ALL.iter().all(|path| self.totals.connections(*path) == 0) {
            writeln!(out, "rsrust summary: the library saw no TCP connection")?;
            return self.print_reasons(out);
        }
        let noun = if self.processes == 1 { "process" } else { "processes" };
        writeln!(out, "rsrust summary of {} {noun}", self.processes)?;
        let mut table = Table::new(&["Path", ">Connections", ">Sent", ">Received", ">Share"]);
        for &path in Path::ALL.iter().rev() {
            table.add([
                path.name().into(),
                self.totals.connections(path).to_string(),
                short_size(self.totals.traffic(path).sent),
                short_size(self.totals.traffic(path).received),
                format!("{:.1}%", 100.0 * self.share(path)),
            ]);
        }
        table.print(out)?;
        self.print_reasons(out)
    }

    fn print_reasons(&self, out: &mut impl Write) -> io::Result<()> {
        for reason in self.totals.reasons_worth_telling() {
            let (bytes, name) = (self.totals.tcp_bytes(reason), reason.name());
            let cost =
                format!("{} ({:.1}%)", short_size(bytes), 100.0 * self.totals.share_of(bytes));
            let mut text = match (bytes, self.totals.kept_on_tcp(reason)) {
                (0, 0) => format!("{name}: "),
                (_, 0) => format!("{cost}, for a time, {name}: "),
                (_, 1) => format!("{cost} on 1 connection, {name}: "),
                (_, count) => format!("{cost} on {count} connections, {name}: "),
            };
            text += advice(reason).meaning;
            if let Some(failure) = self.totals.last_failure(reason) {
                text += &format!(" ({})", describe(&failure));
            }
            match reason {
                Reason::NotBusy | Reason::Connecting | Reason::Observed => {}
                Reason::PlainPeer if self.processes > 1 => {
                    text += " If the peer is one of these processes, its own reason is listed too. \
                             Any other peer needs the library.";
                }
                _ => text.extend([" ", advice(reason).remedy]),
            }
            print_wrapped(out, "On TCP: ", &text)?;
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        let path = |&path: &Path| {
            let entry = json!({
                "connections": self.totals.connections(path),
                "sent": self.totals.traffic(path).sent,
                "received": self.totals.traffic(path).received,
                "share": self.share(path),
            });
            (path.name().to_owned(), entry)
        };
        let reason = |reason: Reason| {
            let entry = json!({
                "connections": self.totals.kept_on_tcp(reason),
                "failure": self.totals.last_failure(reason).as_ref().map(failure_json),
                "share": self.totals.share_of(self.totals.tcp_bytes(reason)),
                "tcp_bytes": self.totals.tcp_bytes(reason),
            });
            (reason.name().to_owned(), entry)
        };
        json!({
            "processes": self.processes,
            "paths": Path::ALL.iter().map(path).collect::<Map<_, _>>(),
            "reasons": self.totals.reasons_worth_telling().map(reason).collect::<Map<_, _>>(),
            "untouched": self.untouched,
            "uncounted": self.uncounted,
            "forecast": Forecast::of(&self.totals).as_ref().map(Forecast::to_json),
        })
    }
}
