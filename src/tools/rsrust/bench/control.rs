//! The connection on which the client orders each load. A message is one line of JSON.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::host::Host;
use super::load::{Load, PATIENCE};
use crate::cli::LONGEST_BENCH_TIME;

const RELEASE: &str = concat!("rsrust bench ", env!("CARGO_PKG_VERSION"));
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Order {
    pub load: Load,
    pub is_preloaded: bool,
}

pub struct Control(BufReader<TcpStream>);

impl Control {
    pub fn new(stream: TcpStream) -> anyhow::Result<Self> {
        stream.set_read_timeout(Some(LONGEST_BENCH_TIME + PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn connect(address: impl ToSocketAddrs) -> anyhow::Result<Self> {
        Self::new(TcpStream::connect(address)?)
    }

    pub fn peer(&self) -> std::io::Result<SocketAddr> {
        self.0.get_ref().peer_addr()
    }

    /// Each end describes its host to the other.
    pub fn greet(&mut self) -> anyhow::Result<Host> {
        self.send(&RELEASE)?;
        let release = self.receive::<String>().context("the peer is not `rsrust bench`")?;
        ensure!(release == RELEASE, "the peer is {release}, and this is {RELEASE}");
        self.send(&Host::this_one())?;
        self.receive()
    }

    pub fn send(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        self.write(&Ok::<_, String>(message))
    }

    pub fn send_failure(&mut self, error: &anyhow::Error) {
        let _ = self.write(&Err::<(), _>(format!("{error:#}")));
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let mut line = String::new();
        self.0.by_ref().take(LONGEST_LINE).read_line(&mut line).context("the peer is silent")?;
        ensure!(!line.is_empty(), "the peer has left");
        serde_json::from_str::<Result<T, String>>(&line)?.map_err(|why| anyhow!("the peer: {why}"))
    }

    fn write(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.0.get_mut().write_all(line.as_bytes()).map_err(|it| anyhow!("the peer has left: {it}"))
    }
}
