//! The table, or its rows as JSON.

use std::io::{Write, stdout};

use anyhow::{Context, Result};

use crate::exchange::Timing;
use crate::options::Options;
use crate::series::Test;
use crate::units::{format_count, format_size};

const HEADING: &str = "name      bytes   xfers   iters   total       time     Gb/sec    usec/xfer";
/// Names, and ranks in parts per thousand.
const PERCENTILES: [(&str, usize); 5] =
    [("p50", 500), ("p90", 900), ("p99", 990), ("p99.9", 999), ("max", 1000)];

pub struct Report {
    json: bool,
    percentiles: bool,
}

impl Report {
    pub fn new(options: &Options) -> Self {
        Self { json: options.json, percentiles: options.percentiles }
    }

    pub fn heading(&self) -> Result<()> {
        if self.json {
            return Ok(());
        }
        let names = PERCENTILES.iter().filter(|_| self.percentiles);
        print(names.fold(HEADING.to_owned(), |line, (name, _)| format!("{line}{name:>11}")))
    }

    pub fn row(&self, test: &Test, timing: Timing) -> Result<()> {
        let figures = Figures::new(test, timing);
        print(if self.json { figures.json(test) } else { figures.table(test) })
    }
}

fn print(line: String) -> Result<()> {
    writeln!(stdout(), "{line}").context("writing the results")
}

struct Figures {
    bytes: u128,
    seconds: f64,
    gigabits: f64,
    microseconds: f64,
    percentiles: Vec<(&'static str, f64)>,
}

impl Figures {
    fn new(test: &Test, Timing { total, mut laps }: Timing) -> Self {
        let bytes = 2 * test.bytes_each_way();
        let seconds = total.as_secs_f64().max(1e-9);
        let per_transfer = |lap_seconds: f64| lap_seconds * 1e6 / (2 * test.transfers) as f64;
        laps.sort_unstable();
        let percentiles = PERCENTILES.iter().filter_map(|&(name, rank)| {
            let lap = laps.get((laps.len() * rank).div_ceil(1000).checked_sub(1)?)?;
            Some((name, per_transfer(lap.as_secs_f64())))
        });
        Self {
            bytes,
            seconds,
            gigabits: bytes as f64 * 8e-9 / seconds,
            microseconds: per_transfer(seconds / test.iterations as f64),
            percentiles: percentiles.collect(),
        }
    }

    fn table(&self, test: &Test) -> String {
        let line = format!(
            "{:<10}{:<8}{:<8}{:<8}{:<8}{:8.2}s{:10.2}{:11.2}",
            test.name,
            format_size(test.size as u128),
            format_count(test.transfers),
            format_count(test.iterations),
            format_size(self.bytes),
            self.seconds,
            self.gigabits,
            self.microseconds,
        );
        // The original's rows end two columns short of its heading.
        let widths = std::iter::once(13).chain(std::iter::repeat(11));
        let columns = self.percentiles.iter().zip(widths);
        columns.fold(line, |line, ((_, value), width)| format!("{line}{value:width$.2}"))
    }

    fn json(&self, test: &Test) -> String {
        let Self { bytes, seconds, gigabits, microseconds, .. } = self;
        let Test { name, size, transfers, iterations } = test;
        let percentiles: String = self
            .percentiles
            .iter()
            .map(|(name, value)| format!(r#","{name}":{value:.4}"#))
            .collect();
        format!(
            r#"{{"name":"{name}","bytes":{size},"xfers":{transfers},"iters":{iterations},"total":{bytes},"seconds":{seconds:.6},"gb_per_sec":{gigabits:.6},"usec_per_xfer":{microseconds:.4}{percentiles}}}"#
        )
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn test() -> Test {
        Test { name: "64_lat".into(), size: 64, transfers: 1, iterations: 100_000 }
    }

    #[test]
    fn a_row_has_the_columns_of_the_original() {
        let figures = Figures::new(&test(), Timing { total: Duration::from_secs(2), laps: vec![] });
        let row = "64_lat    64      1       100k    12m         2.00s      0.05      10.00";
        assert_eq!(figures.table(&test()), row);
    }

    #[test]
    fn percentiles_are_nearest_ranks_of_half_a_round_trip() {
        let laps = (1..=100).rev().map(|lap| Duration::from_micros(2 * lap)).collect();
        let json =
            Figures::new(&test(), Timing { total: Duration::from_secs(2), laps }).json(&test());
        assert!(
            json.starts_with(r#"{"name":"64_lat","bytes":64,"xfers":1,"iters":100000,"#),
            "{json}"
        );
        let end = r#""p50":50.0000,"p90":90.0000,"p99":99.0000,"p99.9":100.0000,"max":100.0000}"#;
        assert!(json.ends_with(end), "{json}");
    }
}
