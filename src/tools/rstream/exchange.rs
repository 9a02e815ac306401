//! One test on the wire: 16 bytes each way to start together, then the timed round trips.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::link::Link;
use crate::options::{Options, TestOption};
use crate::pattern::Pattern;
use crate::series::Test;

const SYNC_BYTES: usize = 16;

pub struct Timing {
    pub total: Duration,
    /// One for each iteration, if percentiles were asked for.
    pub laps: Vec<Duration>,
}

pub struct Exchange {
    is_client: bool,
    verifies: bool,
    times_laps: bool,
    outgoing: Pattern,
    incoming: Pattern,
}

impl Exchange {
    pub fn new(options: &Options) -> Self {
        Self {
            is_client: options.is_client(),
            verifies: options.has(TestOption::Verify),
            times_laps: options.percentiles,
            outgoing: Pattern::default(),
            incoming: Pattern::default(),
        }
    }

    pub fn run(&mut self, link: &mut impl Link, test: &Test) -> Result<Timing> {
        // Not zeros: untouched pages would be faulted in on the clock.
        let mut buffer = vec![0xa5; test.size];
        let mut laps = Vec::new();
        if self.times_laps {
            laps.try_reserve_exact(test.iterations as usize).context("--percentiles")?;
        }
        self.round_trip(link, &mut [0; SYNC_BYTES], 1)?;

        let start = Instant::now();
        let mut lap_start = start;
        for _ in 0..test.iterations {
            self.round_trip(link, &mut buffer, test.transfers)?;
            if self.times_laps {
                let now = Instant::now();
                laps.push(now - std::mem::replace(&mut lap_start, now));
            }
        }
        Ok(Timing { total: start.elapsed(), laps })
    }

    /// Accounts for tests that a forked child has run.
    pub fn skip(&mut self, tests: &[Test]) {
        for test in tests {
            let bytes = (test.bytes_each_way() + SYNC_BYTES as u128) as u64;
            self.outgoing.skip(bytes);
            self.incoming.skip(bytes);
        }
    }

    fn round_trip(
        &mut self,
        link: &mut impl Link,
        buffer: &mut [u8],
        transfers: u64,
    ) -> Result<()> {
        for sends in [self.is_client, !self.is_client] {
            for _ in 0..transfers {
                if sends { self.send(link, buffer)? } else { self.receive(link, buffer)? }
            }
        }
        Ok(())
    }

    fn send(&mut self, link: &mut impl Link, buffer: &mut [u8]) -> Result<()> {
        if self.verifies {
            self.outgoing.fill(buffer);
        }
        link.send(buffer)
    }

    fn receive(&mut self, link: &mut impl Link, buffer: &mut [u8]) -> Result<()> {
        link.receive(buffer)?;
        if self.verifies { self.incoming.check(buffer) } else { Ok(()) }
    }
}
