//! The log, which is silent unless `RSRUST_LOG` asks for it.

use std::io::{self, Write};
use std::path::Path;

use log::{Log, Metadata, Record};
use rsrust_os::linux::{Linux, raw};
use rsrust_os::{Processes, Threads};
use rsrust_settings::Settings;

pub fn start(settings: &'static Settings) {
    let Some(level) = settings.log else { return };
    if log::set_logger(Box::leak(Box::new(Sink(settings.log_file.as_deref())))).is_ok() {
        log::set_max_level(level);
    }
}

/// A file, or else standard error.
#[derive(Clone, Copy)]
struct Sink(Option<&'static Path>);

impl Log for Sink {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    /// Each record has a logger of its own, whose lock no forked child can inherit held.
    fn log(&self, record: &Record<'_>) {
        Linux::on_spare_stack(|| {
            env_logger::Builder::new()
                .filter_level(log::max_level())
                .format(|line, record| {
                    writeln!(line, "rsrust[{}]: {}", Linux::process_id(), record.args())
                })
                .target(env_logger::Target::Pipe(Box::new(*self)))
                .build()
                .log(record);
        });
    }

    fn flush(&self) {}
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match self.0 {
            Some(path) => Linux::append_to(path, &String::from_utf8_lossy(line)),
            None => return Ok(rustix::io::write(raw::borrow(libc::STDERR_FILENO), line)?),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
