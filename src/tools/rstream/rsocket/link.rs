//! Transfers on one rsocket stream, and the waiting between them.

use std::io::IoSlice;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rsrust_rdma::{CmId, Event, Stream, Wire};

use super::Rsocket;
use crate::link::{Link, PEER_CLOSED};
use crate::sys;

/// How long a blocking call spins before it sleeps, as in stock rsocket.
const SPIN: Duration = Duration::from_micros(10);
/// How often a spinning call asks the connection manager whether the peer is alive.
const LOOK_AROUND: Duration = Duration::from_millis(20);
const LINGER: Duration = Duration::from_secs(5);

pub struct RsocketLink<'a, 'b> {
    transport: &'a mut Rsocket<'b>,
    cm_id: CmId,
    stream: Box<Stream>,
    blocks: bool,
    /// Spinning would keep a software device, such as Soft-RoCE, off the only processor.
    has_one_processor: bool,
    peer_is_gone: bool,
}

impl<'a, 'b> RsocketLink<'a, 'b> {
    pub fn new(transport: &'a mut Rsocket<'b>, cm_id: CmId, stream: Box<Stream>) -> Self {
        let blocks = transport.options.blocks();
        let has_one_processor = thread::available_parallelism().is_ok_and(|count| count.get() == 1);
        Self { transport, cm_id, stream, blocks, has_one_processor, peer_is_gone: false }
    }

    /// Pumps once, and says whether the wait is over. Data that came before a failure still counts.
    fn check(&mut self, is_ready: &impl Fn(&Stream) -> bool) -> Result<bool> {
        let health = self.stream.pump();
        if is_ready(&self.stream) {
            return Ok(true);
        }
        ensure!(!self.peer_is_gone && !self.stream.peer_shut_down(), PEER_CLOSED);
        health.context("the connection to the peer failed")?;
        Ok(false)
    }

    fn wait(
        &mut self,
        patience: Option<Duration>,
        is_ready: impl Fn(&Stream) -> bool,
    ) -> Result<()> {
        if self.check(&is_ready)? {
            return Ok(());
        }
        let keepalive = Duration::from_secs(self.transport.options.keepalive.into());
        let start = Instant::now();
        let (mut looked, mut probed, mut waited) = (Duration::ZERO, Duration::ZERO, Duration::ZERO);
        loop {
            let sleeps = self.blocks && (self.has_one_processor || waited >= SPIN);
            if sleeps {
                self.stream.arm();
            } else if self.has_one_processor {
                thread::yield_now();
            }
            if self.check(&is_ready)? {
                return Ok(());
            }
            if sleeps {
                self.sleep(patience.is_some() || !keepalive.is_zero())?;
                if self.check(&is_ready)? {
                    return Ok(());
                }
            } else if waited - looked >= LOOK_AROUND {
                looked = waited;
                self.take_news()?;
            }
            waited = start.elapsed();
            if !keepalive.is_zero() && waited - probed >= keepalive {
                probed = waited;
                self.stream.keepalive();
            }
            ensure!(patience.is_none_or(|patience| waited < patience), "the peer does not answer");
        }
    }

    fn sleep(&mut self, has_timer: bool) -> Result<()> {
        let fds = [self.stream.channel_fd(), self.transport.manager.fd()];
        let [completed, news] = sys::poll(fds, libc::POLLIN, if has_timer { 250 } else { -1 })?;
        if completed {
            self.stream.drain_events();
        }
        if news { self.take_news() } else { Ok(()) }
    }

    fn take_news(&mut self) -> Result<()> {
        while let Some(event) = self.transport.poll()? {
            match event {
                Event::Disconnected { cm_id } if cm_id == self.cm_id => {
                    self.peer_is_gone = true;
                    self.stream.abort();
                }
                Event::Failed { cm_id, .. } => {
                    self.transport.requests.retain(|waiting| *waiting != cm_id)
                }
                Event::DeviceRemoved { .. } => bail!("the RDMA device was removed"),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Link for RsocketLink<'_, '_> {
    fn send(&mut self, mut bytes: &[u8]) -> Result<()> {
        loop {
            bytes = &bytes[self.stream.send(&[IoSlice::new(bytes)])..];
            if bytes.is_empty() {
                return Ok(());
            }
            self.wait(None, |stream| stream.send_room() > 0)?;
        }
    }

    fn receive(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            if self.stream.received() == self.stream.consumed() {
                self.stream.push();
                self.wait(None, |stream| stream.received() > stream.consumed())?;
            }
            let filled = self.stream.peek(0, buffer);
            self.stream.consume(filled);
            buffer = &mut buffer[filled..];
        }
        Ok(())
    }

    fn close(mut self) -> Result<()> {
        if !self.transport.options.is_client() {
            // The last transfers may still be in our ring.
            self.stream.flush();
            self.wait(None, |stream| stream.is_settled() || stream.peer_disconnected())?;
            // Let the client go first: the original's `-T a` gives up on a hang-up even when it
            // has data left to read. Everything is delivered, so the outcome does not matter.
            let _ = self.wait(Some(LINGER), Stream::peer_disconnected);
        }
        // Nor does it matter here: the peer may hang up at the same moment.
        self.stream.disconnect();
        let _ = self.wait(Some(LINGER), Stream::is_settled);
        self.transport.manager.hang_up(self.cm_id);
        Ok(())
    }
}
