//! Why a Go program runs untouched, and how `rsrust run --summary` learns of it.

use std::fmt::{self, Display};
use std::path::Path;
use std::{env, io};

use rsrust_settings::Key;
use rustix::fs::{Mode, OFlags};

/// Begins a line of the summary file. Readers of totals skip it.
const PREFIX: &str = "untouched=";

#[derive(Debug)]
pub enum Obstacle {
    Architecture,
    Stubs,
    StaticLibc,
    FsBase,
    ThreadLayout,
    NoCommand,
    Patching(io::Error),
    Tracing(io::Error),
}

/// Completes the sentence "PROGRAM ...".
impl Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("is a Go program")?;
        match self {
            Self::Architecture => f.write_str(", and Go is supported only on x86-64"),
            Self::Stubs => f.write_str(
                " whose system call stubs are not recognised; they must be those of Go 1.19 or later",
            ),
            Self::StaticLibc => f.write_str(" with a static C library that is not recognised"),
            Self::FsBase => f.write_str(", which needs Linux 5.9 and a processor with FSGSBASE"),
            Self::ThreadLayout => f.write_str(", and this glibc's threads are not recognised"),
            Self::NoCommand => f.write_str(
                " that is static, and the rsrust command that would start it is not beside the library",
            ),
            Self::Patching(error) => write!(f, " whose code cannot be changed in memory: {error}"),
            Self::Tracing(error) => write!(f, ", and ptrace could not load the library: {error}"),
        }
    }
}

/// Notes in the summary file, if there is one, that `program` runs untouched.
pub fn record(program: &Path, obstacle: &dyn Display) {
    if let Some(path) = env::var_os(Key::Summary.variable()) {
        let line = format!("{PREFIX}{} {obstacle}", program.display()).replace('\n', " ") + "\n";
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC | OFlags::NOCTTY;
        let _ = rustix::fs::open(path, flags, Mode::empty())
            .and_then(|file| rustix::io::write(file, line.as_bytes()));
    }
}

/// The sentences that [`record`] left in the text of a summary file.
pub fn recorded(summary: &str) -> impl Iterator<Item = &str> {
    summary.lines().filter_map(|line| line.strip_prefix(PREFIX))
}
