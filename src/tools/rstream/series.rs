//! Which tests run. Both sides work this out alone: nothing about it is sent.

use crate::options::{Options, TransferSize};
use crate::units::format_size;

#[derive(Debug, PartialEq, Eq)]
pub struct Test {
    pub name: String,
    pub size: usize,
    /// Transfers each way in one iteration.
    pub transfers: u64,
    pub iterations: u64,
}

impl Test {
    pub fn bytes_each_way(&self) -> u128 {
        self.size as u128 * u128::from(self.transfers) * u128::from(self.iterations)
    }
}

/// The tests of each connection, in order.
pub fn plan(options: &Options) -> Vec<Vec<Test>> {
    let size = match options.size {
        Some(TransferSize::Bytes(size)) => Some(size),
        _ => None,
    };
    if size.is_some() || options.transfers.is_some() || options.iterations.is_some() {
        return vec![vec![Test {
            name: "custom".into(),
            size: size.unwrap_or(1000),
            transfers: options.transfers.unwrap_or(1000),
            iterations: options.iterations.unwrap_or(1),
        }]];
    }
    let sizes = if options.size == Some(TransferSize::All) {
        let steps = (7..=22).flat_map(|power| [1 << power, 3 << (power - 1)]);
        std::iter::once(64).chain(steps).collect()
    } else {
        vec![64, 4 << 10, 64 << 10, 1 << 20]
    };
    let test = |size: usize, kind, transfers, iterations| Test {
        name: format!("{}_{kind}", format_size(size as u128)),
        size,
        transfers,
        iterations,
    };
    vec![
        sizes.iter().map(|&size| test(size, "lat", 1, repeats(size))).collect(),
        sizes.iter().map(|&size| test(size, "bw", repeats(size), 1)).collect(),
    ]
}

fn repeats(size: usize) -> u64 {
    match size.ilog2() {
        20.. => 100,
        16.. => 1000,
        10.. => 10_000,
        _ => 100_000,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::parse;

    fn outline(line: &str) -> Vec<String> {
        let tests = plan(&parse(line)).into_iter().flatten();
        tests.map(|test| format!("{} {}x{}", test.name, test.transfers, test.iterations)).collect()
    }

    #[test]
    fn the_default_is_latency_then_bandwidth() {
        let latency = ["64_lat 1x100000", "4k_lat 1x10000", "64k_lat 1x1000", "1m_lat 1x100"];
        let bandwidth = ["64_bw 100000x1", "4k_bw 10000x1", "64k_bw 1000x1", "1m_bw 100x1"];
        assert_eq!(outline(""), [latency, bandwidth].concat());
    }

    #[test]
    fn all_runs_from_64_bytes_to_6_mib() {
        let tests = outline("-S all");
        assert_eq!(tests.len(), 66);
        assert_eq!([&tests[2], &tests[32]], ["192_lat 1x100000", "6m_lat 1x100"]);
    }

    #[test]
    fn any_figure_makes_one_custom_test() {
        assert_eq!(outline("-S 64"), ["custom 1000x1"]);
        assert_eq!(outline("-S all -I 5"), ["custom 1000x5"]);
    }
}
