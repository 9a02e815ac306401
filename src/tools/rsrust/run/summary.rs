//! Gathers the totals of every process that a command starts, and prints them.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::Context;
use rsrust_settings::Key;
use rsrust_status::{Path, Reason, Snapshot, Summary, Totals};
use serde_json::{Map, Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::advice::{advice, describe, failure_json};
use crate::observe::BoardFile;
use crate::output::{Table, print_json, print_wrapped, short_size};

pub struct Collector {
    file: NamedTempFile,
    _folder: TempDir,
    /// A process that dies of a signal writes no line, but its board lives on while we hold it.
    held: Vec<BoardFile>,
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
        Ok(Self { file, _folder: folder, held: Vec::new(), untouched: BTreeSet::new() })
    }

    pub fn attach(&self, command: &mut Command) {
        command.env(Key::Summary.variable(), self.file.path());
    }

    pub fn watch(&mut self, pid: u32) {
        if self.held.last().is_some_and(|board| board.is_held_by(pid)) {
            return;
        }
        let found = BoardFile::all_of(pid).unwrap_or_default();
        self.held.retain(|old| found.iter().all(|new| new.inode != old.inode));
        self.held.extend(found);
    }

    pub fn finish(mut self) -> io::Result<Report> {
        let text = fs::read(&self.file)?;
        self.untouched.extend(rsrust_go::recorded(&String::from_utf8_lossy(&text)).map(From::from));
        let mut boards: HashMap<u64, Totals> = String::from_utf8_lossy(&text)
            .lines()
            .filter_map(Summary::parse)
            .map(|summary| (summary.board, summary.totals))
            .collect();
        for board in &self.held {
            boards.extend(Snapshot::read(&board.file).map(|seen| (board.inode, seen.totals())));
        }
        let mut totals = Totals::default();
        boards.values().for_each(|more| totals.add(more));
        Ok(Report { processes: boards.len(), totals, untouched: self.untouched })
    }
}

pub struct Report {
    processes: usize,
    pub totals: Totals,
    untouched: BTreeSet<String>,
}

impl Report {
    pub fn print(&self, json: bool, out: &mut impl Write) -> io::Result<()> {
        if json {
            return print_json(out, &self.to_json());
        }
        self.print_text(out)?;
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
                (_, count) => format!("{cost}, {count} {name}: "),
            };
            text += advice(reason).meaning;
            if let Some(failure) = self.totals.last_failure(reason) {
                text += &format!(" ({})", describe(&failure));
            }
            if !matches!(reason, Reason::NotBusy | Reason::Connecting) {
                text.extend([" ", advice(reason).remedy]);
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
        })
    }
}
