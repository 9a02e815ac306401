//! The loads, as ordinary blocking socket programs. Every byte is checked where it arrives.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde::{Deserialize, Serialize};

/// How long a peer may say nothing.
pub const PATIENCE: Duration = Duration::from_secs(60);
const LARGEST_MESSAGE: usize = 128 << 10;
/// A prime, so that no lost or repeated buffer goes unseen.
const PERIOD: usize = 65_521;
const BRIEF_ROUNDS: u64 = 40;
/// However short the time or slow the host, a load goes on for long enough to get its lanes.
const LEAST_ROUNDS: u64 = BRIEF_ROUNDS;
const LEAST_BYTES: usize = 1 << 20;

static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let byte = |index: usize| (((index % PERIOD) as u32).wrapping_pow(2) >> 5) as u8;
    (0..PERIOD + LARGEST_MESSAGE).map(byte).collect()
});

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Load {
    Latency,
    Small,
    Bulk,
    Many,
    Brief,
}

impl Load {
    pub const ALL: [Self; 5] = [Self::Latency, Self::Small, Self::Bulk, Self::Many, Self::Brief];

    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn title(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Latency => ("latency", "64 B round trip"),
            Self::Small => ("small", "64 B stream"),
            Self::Bulk => ("bulk", "128 KiB stream"),
            Self::Many => ("many", "200 connections"),
            Self::Brief => ("brief", "brief connections"),
        }
    }

    pub fn message_bytes(self) -> usize {
        match self {
            Self::Latency | Self::Small => 64,
            Self::Bulk => LARGEST_MESSAGE,
            Self::Many | Self::Brief => 1024,
        }
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Self::Small | Self::Bulk)
    }

    fn open(self, next: impl Fn() -> std::io::Result<TcpStream>) -> anyhow::Result<Vec<End>> {
        (0..if self == Self::Many { 200 } else { 1 }).map(|it| End::new(next()?, it)).collect()
    }

    /// The client's part. Returns the messages that were delivered, or for an echo the round trips.
    pub fn drive(self, address: SocketAddr, deadline: Instant) -> anyhow::Result<u64> {
        let (size, connect) = (self.message_bytes(), || TcpStream::connect(address));
        if self.is_stream() {
            return End::new(connect()?, 0)?.send_until(size, deadline);
        }
        let most_rounds = if self == Self::Brief { BRIEF_ROUNDS } else { u64::MAX };
        let (mut messages, mut buffer) = (0, vec![0; size]);
        loop {
            let (mut ends, mut rounds) = (self.open(connect)?, 0);
            while rounds < most_rounds && (rounds < LEAST_ROUNDS || Instant::now() < deadline) {
                ends.iter_mut().try_for_each(|end| end.send(size))?;
                for end in &mut ends {
                    ensure!(end.receive_whole(&mut buffer)?, "the server closed a connection");
                }
                rounds += 1;
            }
            messages += rounds * ends.len() as u64;
            if Instant::now() >= deadline {
                // A connection with nothing in it says that no more will come.
                return Ok((self == Self::Brief).then(connect).transpose().map(|_| messages)?);
            }
        }
    }

    pub fn serve(self, listener: &TcpListener) -> anyhow::Result<u64> {
        let (size, accept) = (self.message_bytes(), || listener.accept().map(|(stream, _)| stream));
        if self.is_stream() {
            return Ok(End::new(accept()?, 0)?.receive_to_end()? / size as u64);
        }
        let (mut messages, mut buffer) = (0, vec![0; size]);
        loop {
            let (mut ends, before) = (self.open(accept)?, messages);
            'echo: loop {
                for end in &mut ends {
                    if !end.receive_whole(&mut buffer)? {
                        break 'echo;
                    }
                    end.send(size)?;
                    messages += 1;
                }
            }
            if self != Self::Brief || messages == before {
                return Ok(messages);
            }
        }
    }
}

/// Both directions carry the pattern, from a place that depends on the connection.
struct End {
    stream: TcpStream,
    sent: usize,
    received: usize,
}

impl End {
    fn new(stream: TcpStream, index: usize) -> anyhow::Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, sent: index, received: index })
    }

    fn send(&mut self, size: usize) -> anyhow::Result<()> {
        self.stream.write_all(&PATTERN[self.sent % PERIOD..][..size])?;
        self.sent += size;
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> anyhow::Result<usize> {
        let (length, offset) = (self.stream.read(buffer)?, self.received);
        let expected = &PATTERN[offset % PERIOD..][..length];
        ensure!(&buffer[..length] == expected, "wrong bytes arrived after offset {offset}");
        self.received += length;
        Ok(length)
    }

    /// False at the end of the stream.
    fn receive_whole(&mut self, buffer: &mut [u8]) -> anyhow::Result<bool> {
        let mut filled = 0;
        while filled < buffer.len() {
            let length = self.receive(&mut buffer[filled..])?;
            if length == 0 {
                ensure!(filled == 0, "the stream ended within a message");
                return Ok(false);
            }
            filled += length;
        }
        Ok(true)
    }

    fn send_until(mut self, size: usize, deadline: Instant) -> anyhow::Result<u64> {
        // Reading the clock costs as much as a small message on a lane.
        let batch = (LARGEST_MESSAGE / size).min(64);
        while self.sent < LEAST_BYTES || Instant::now() < deadline {
            (0..batch).try_for_each(|_| self.send(size))?;
        }
        self.stream.shutdown(Shutdown::Write)?;
        let mut count = [0; 8];
        self.stream.read_exact(&mut count)?;
        let (sent, arrived) = (self.sent as u64, u64::from_be_bytes(count));
        ensure!(arrived == sent, "{arrived} of {sent} bytes arrived");
        Ok(sent / size as u64)
    }

    fn receive_to_end(mut self) -> anyhow::Result<u64> {
        let mut buffer = vec![0; LARGEST_MESSAGE];
        while self.receive(&mut buffer)? > 0 {}
        self.stream.write_all(&(self.received as u64).to_be_bytes())?;
        Ok(self.received as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_message_is_caught() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.write_all(&PATTERN[..64].repeat(2)).unwrap();
        let error = Load::Latency.serve(&listener).unwrap_err();
        assert_eq!(error.to_string(), "wrong bytes arrived after offset 64");
    }
}
