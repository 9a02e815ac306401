//! rstream: latency and bandwidth over rsockets or TCP, compatible with rdma-core's rstream(1).

mod address;
mod exchange;
mod link;
mod options;
mod pattern;
mod report;
mod rsocket;
mod series;
#[allow(unsafe_code)]
mod sys;
mod tcp;
mod units;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::exchange::Exchange;
use crate::link::{Link, Transport};
use crate::options::{Options, TestOption};
use crate::report::Report;

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = if options.uses_sockets() {
        tcp::Tcp::new(&options).and_then(|tcp| run(tcp, &options))
    } else {
        rsocket::Rsocket::new(&options).and_then(|rsocket| run(rsocket, &options))
    };
    if let Err(error) = &outcome {
        eprintln!("rstream: {error:#}");
    }
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(mut transport: impl Transport, options: &Options) -> Result<()> {
    let mut exchange = Exchange::new(options);
    let report = Report::new(options);
    let forks = options.has(TestOption::Fork) && !options.is_client();
    report.heading()?;
    for series in series::plan(options) {
        let mut link = transport.connect()?;
        if forks && let Some(child) = sys::fork().context("fork")? {
            ensure!(sys::succeeded(child).context("waitpid")?, "the forked server failed");
            exchange.skip(&series);
            continue;
        }
        for test in &series {
            let timing = exchange.run(&mut link, test).with_context(|| test.name.clone())?;
            report.row(test, timing)?;
        }
        link.close()?;
        if forks {
            break;
        }
    }
    Ok(())
}
