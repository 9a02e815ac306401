//! The log, which is silent unless `RSRUST_LOG` asks for it.

use std::fmt::Arguments;
use std::io::{self, Write};
use std::path::Path;

use log::{Log, Metadata, Record};
use rsrust_settings::Settings;
use rustix::fs::{Mode, OFlags};

use super::leaf;
use crate::sys;

pub fn start(settings: &'static Settings) {
    let Some(level) = settings.log else { return };
    let logger = env_logger::Builder::new()
        .filter_level(level)
        .format(|line, record| writeln!(line, "rsrust[{}]: {}", super::process_id(), record.args()))
        .target(env_logger::Target::Pipe(Box::new(Sink(settings.log_file.as_deref()))))
        .build();
    if log::set_logger(Box::leak(Box::new(ForkSafe(logger)))).is_ok() {
        log::set_max_level(level);
    }
}

/// One line on stderr, for what the user must hear even without a log.
pub fn complain(message: Arguments<'_>) {
    let _ = Sink(None).write(format!("rsrust: {message}\n").as_bytes());
}

/// Opens the file for each line, so that we hold no descriptor and rotation needs no signal.
pub fn append(path: &Path, line: &[u8]) -> sys::Result<usize> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY;
    rustix::io::write(rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?, line)
}

struct Sink(Option<&'static Path>);

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        Ok(match self.0 {
            Some(path) => append(path, line),
            None => rustix::io::write(sys::borrow(libc::STDERR_FILENO), line),
        }?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ForkSafe(env_logger::Logger);

impl Log for ForkSafe {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.0.enabled(metadata)
    }

    fn log(&self, record: &Record<'_>) {
        leaf::without_fork(|| self.0.log(record));
    }

    fn flush(&self) {}
}
