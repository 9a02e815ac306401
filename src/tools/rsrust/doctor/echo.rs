//! The same-host self-test: two preloaded copies of this command echo data over loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, bail, ensure};
use rsrust_settings::{CONFIG_VARIABLE, Key};
use rsrust_status::{Path, Reason, Totals};

use super::Findings;
use crate::advice::{advice, describe};
use crate::library;
use crate::output::short_size;
use crate::run::Collector;

const CHECK: &str = "shm-test";
const MESSAGE_BYTES: usize = 4096;
const MIN_ROUNDS: u32 = 200;
const MIN_TIME: Duration = Duration::from_millis(200);
const TIME_LIMIT: Duration = Duration::from_secs(20);

pub fn check_shared_memory(library: &std::path::Path, findings: &mut Findings) {
    let totals = match run_pair(library) {
        Ok(totals) => totals,
        Err(error) => {
            let remedy = "Check that the loopback interface is up and that TMPDIR is writable.";
            return findings.fail(CHECK, format_args!("{error:#}"), remedy);
        }
    };
    let (lane, tcp) = (totals.traffic(Path::Shm).sent, totals.traffic(Path::Tcp).sent);
    if lane > 0 {
        let (lane, all) = (short_size(lane), short_size(lane.saturating_add(tcp)));
        let text = format_args!("two processes echoed {all} intact, {lane} of it in shared memory");
        return findings.fine(CHECK, text);
    }
    match Reason::ALL.iter().rev().find(|reason| totals.kept_on_tcp(**reason) > 0) {
        Some(&reason) => {
            let step =
                totals.last_failure(reason).map(|failure| format!(" ({})", describe(&failure)));
            let text = format!("stayed on TCP: {}{}", reason.name(), step.unwrap_or_default());
            findings.fail(CHECK, text, advice(reason).remedy);
        }
        None => findings.fail(
            CHECK,
            "the library did not see the test's connection",
            "Reinstall, so that the library and this command are of one release.",
        ),
    }
}

fn run_pair(library: &std::path::Path) -> anyhow::Result<Totals> {
    let collector = Collector::new()?;
    let start = |port: Option<&str>| -> anyhow::Result<End> {
        let mut command = Command::new(env::current_exe()?);
        command.arg("echo-test").args(port).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env_clear().env(Key::Mode.variable(), "eager").env(CONFIG_VARIABLE, "/dev/null");
        collector.attach(&mut command);
        library::preload(&mut command, library)?;
        Ok(End(command.spawn()?))
    };
    let mut server = start(None)?;
    let mut port = String::new();
    BufReader::new(server.0.stdout.take().context("no pipe")?).read_line(&mut port)?;
    if !port.is_empty() {
        start(Some(port.trim()))?.finish().context("the test's client")?;
    }
    server.finish().context("the test's server")?;
    Ok(collector.finish().totals)
}

/// One end's process, killed on drop.
struct End(Child);

impl End {
    fn finish(mut self) -> anyhow::Result<()> {
        let deadline = Instant::now() + TIME_LIMIT;
        let status = loop {
            match self.0.try_wait()? {
                Some(status) => break status,
                None if Instant::now() > deadline => bail!("did not finish in {TIME_LIMIT:?}"),
                None => thread::sleep(Duration::from_millis(10)),
            }
        };
        let complaint = io::read_to_string(self.0.stderr.take().context("no pipe")?)?;
        ensure!(status.success(), "{status}: {}", complaint.trim());
        Ok(())
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn echo_test(port: Option<u16>) -> anyhow::Result<ExitCode> {
    port.map_or_else(serve, dial).map(|()| ExitCode::SUCCESS)
}

fn serve() -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    writeln!(io::stdout(), "{}", listener.local_addr()?.port())?;
    let (mut stream, _) = listener.accept()?;
    let mut message = [0; MESSAGE_BYTES];
    loop {
        match stream.read(&mut message)? {
            0 => return Ok(()),
            length => stream.write_all(&message[..length])?,
        }
    }
}

fn dial(port: u16) -> anyhow::Result<()> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    let (start, mut echo) = (Instant::now(), [0; MESSAGE_BYTES]);
    for round in (0..).take_while(|round| *round < MIN_ROUNDS || start.elapsed() < MIN_TIME) {
        let message = round.to_le_bytes().repeat(MESSAGE_BYTES / size_of_val(&round));
        stream.write_all(&message)?;
        stream.read_exact(&mut echo)?;
        ensure!(echo[..] == message, "message {round} came back changed");
    }
    Ok(())
}
