//! One end of one load, as a process of its own that may be preloaded.
//!
//! A server prints a line once it listens. Either end prints its outcome, and then stays until
//! its input ends, so that its status can be read.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use rsrust_status::Snapshot;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::control::Order;
use super::load::Load;
use crate::cli::BenchWorker;
use crate::library;
use crate::observe::MemFile;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Outcome {
    pub messages: u64,
    pub seconds: f64,
    /// Of all its threads.
    pub cpu_seconds: f64,
}

/// Killed on drop.
pub struct Worker {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Worker {
    pub fn server(order: Order, address: SocketAddr, library: &Path) -> anyhow::Result<Self> {
        let mut worker = Self::start(order, &[address.to_string()], library)?;
        worker.next::<()>().map(|()| worker)
    }

    pub fn client(
        order: Order,
        address: SocketAddr,
        time: Duration,
        library: &Path,
    ) -> anyhow::Result<Self> {
        Self::start(order, &[address.to_string(), time.as_secs_f64().to_string()], library)
    }

    pub fn outcome(&mut self) -> anyhow::Result<Outcome> {
        self.next()
    }

    /// `None` for a plain one.
    pub fn status(&self) -> Option<Snapshot> {
        let boards = MemFile::all_of(self.child.id(), rsrust_status::MEMFD_NAME, false).ok()?;
        boards.iter().find_map(|board| Snapshot::read(&board.file).ok())
    }

    fn start(order: Order, arguments: &[String], library: &Path) -> anyhow::Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["bench-worker", order.load.name()]).args(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).env_remove("LD_PRELOAD");
        if order.is_preloaded {
            library::preload(&mut command, library)?;
        }
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        Ok(Self { child, output })
    }

    fn next<T: serde::de::DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let line = (&mut self.output).lines().next().context("the load's process has died")??;
        serde_json::from_str::<Result<T, String>>(&line)?.map_err(|why| anyhow!(why))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn work(options: BenchWorker) -> anyhow::Result<ExitCode> {
    thread::spawn(move || say(&run(options).map_err(|error| format!("{error:#}"))));
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(ExitCode::SUCCESS)
}

fn run(BenchWorker { load, address, time }: BenchWorker) -> anyhow::Result<Outcome> {
    let load = Load::ALL.into_iter().find(|it| it.name() == load).context("no such load")?;
    let cpu_seconds = || {
        let time = clock_gettime(ClockId::ProcessCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let (start, cpu_at_start) = (Instant::now(), cpu_seconds());
    let messages = match time {
        Some(time) => load.drive(address, start + time)?,
        None => {
            let listener = TcpListener::bind(address)?;
            // The standard backlog is less than the largest load's connections.
            rustix::net::listen(&listener, 1024)?;
            say(&Ok(()))?;
            load.serve(&listener)?
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    Ok(Outcome { messages, seconds, cpu_seconds: cpu_seconds() - cpu_at_start })
}

fn say(message: &Result<impl Serialize, String>) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(message)?)?)
}
