//! `rsrust run`.

mod environment;
mod go;
mod program;
mod signals;
mod summary;

use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, bail};

pub use program::{Reach, find_program, reach};
pub use summary::Collector;

use crate::cli::Run;
use crate::library;
use crate::output::warn;
use signals::Relay;

/// A process that is killed sooner than this after its first connection may go uncounted.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// Without `--summary` this process becomes the program, so its signals and status are its own.
pub fn run(options: &Run, json: bool) -> anyhow::Result<ExitCode> {
    let (program, arguments) = options.command.split_first().context("no command given")?;
    // The library reports inherited problems itself, and lets the program run on.
    let (_, problems) = options.settings.load(&[]);
    if let Some(problem) = problems.iter().find(|problem| options.settings.caused(problem)) {
        bail!("{problem}");
    }

    let library = library::find(options.library.as_deref())?;
    let path = find_program(program).unwrap_or_default();
    let reach = program::reach(&path);
    let mut command = Command::new(program);
    if let Reach::Launcher = reach {
        command = rsrust_go::launcher(&path, library::entry(&library))?;
        command.arg(program);
    }
    command.args(arguments);
    environment::change(|own| library::preload(own.envs(options.settings.variables()), &library))?;
    let untouched = match reach {
        Reach::Never(obstacle) => Some(format!("{} {obstacle}", path.display())),
        Reach::Preload | Reach::Launcher => None,
    };
    untouched.iter().for_each(|why| warn(format_args!("{why}; it will use plain TCP")));
    if library::already_preloaded().iter().any(|e| e.to_string_lossy().contains("librspreload")) {
        warn("librspreload is also in LD_PRELOAD and takes the sockets first; remove it");
    }

    if options.summary || json { supervise(command, untouched, json) } else { Ok(replace(command)) }
}

fn replace(mut command: Command) -> ExitCode {
    let error = command.exec();
    cannot_start(&command, &error)
}

fn supervise(
    mut command: Command,
    untouched: Option<String>,
    json: bool,
) -> anyhow::Result<ExitCode> {
    let mut collector = Collector::new()?;
    collector.untouched.extend(untouched);
    environment::change(|own| collector.attach(own));
    let relay = Relay::install(&mut command)?;
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return Ok(cannot_start(&command, &error)),
    };
    let status = loop {
        let signal = relay.wait(WATCH_INTERVAL);
        collector.watch();
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if let Some(signal) = signal {
            signals::pass_on(signal, &child);
        }
    };
    // Failing to report must not cost the caller the program's status.
    if let Err(error) = collector.finish().print(json, &mut io::stderr()) {
        warn(format_args!("no summary: {error}"));
    }
    Ok(signals::end_like(status))
}

/// The statuses are those of a shell.
fn cannot_start(command: &Command, error: &io::Error) -> ExitCode {
    warn(format_args!("cannot run {}: {error}", command.get_program().display()));
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
