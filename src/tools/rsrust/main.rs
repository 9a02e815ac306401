//! The `rsrust` command: runs programs under the library, and shows what it does for them.

mod advice;
mod bench;
mod cli;
mod config;
mod doctor;
mod forecast;
mod library;
mod observe;
mod output;
mod ports;
mod run;
mod switch;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use cli::{Cli, Command};

/// The status for a mistake of ours or the user's, as opposed to a report with bad news.
const TROUBLE: u8 = 2;

fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse();
    let out = &mut io::BufWriter::new(io::stdout());
    let outcome = match command {
        Command::Run(options) => run::run(&options, json),
        Command::Ss(options) => observe::ss(&options, json, out),
        Command::Top(options) => observe::top(&options, json, out),
        Command::Metrics(options) => observe::metrics(&options, json, out),
        Command::Off(target) => switch::set(&target, true, json, out),
        Command::On(target) => switch::set(&target, false, json, out),
        Command::Doctor(options) => doctor::doctor(&options, json, out),
        Command::EchoTest { port } => doctor::echo_test(port),
        Command::Bench(options) => bench::bench(&options, json, out),
        Command::BenchWorker(options) => bench::work(options),
        Command::Config(options) => config::show(&options, json, out),
        Command::Explain { reason } => advice::explain(reason, json, out),
        Command::Completions { shell } => completions(shell, out),
    };
    match outcome.and_then(|status| Ok(out.flush().map(|()| status)?)) {
        Ok(status) => status,
        Err(error) if reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::warn(format_args!("{error:#}"));
            ExitCode::from(TROUBLE)
        }
    }
}

fn completions(shell: clap_complete::Shell, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    // The generator panics on a failed write, so give it a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rsrust", &mut script);
    out.write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// As in `rsrust ss | head`.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
