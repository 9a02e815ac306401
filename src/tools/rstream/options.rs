//! The command line.

use clap::{Parser, ValueEnum};

use crate::units::{parse_count, parse_size};

/// Measures latency and bandwidth over rsockets (RDMA) or TCP.
///
/// Start a server, then a client with -s. Give both the same -I, -C, -S and -T v. Without -I, -C
/// or a numeric -S, it runs a latency series and then a bandwidth series.
#[derive(Debug, Parser)]
#[command(name = "rstream", version, args_override_self = true)]
pub struct Options {
    /// Be the client of this server
    #[arg(short = 's', value_name = "ADDRESS")]
    pub server: Option<String>,

    /// Local address to bind to
    #[arg(short = 'b', value_name = "ADDRESS")]
    pub bind: Option<String>,

    /// How addresses are written
    #[arg(short = 'f', default_value = "name", ignore_case = true)]
    pub format: Format,

    /// Send and receive buffer size; doubled, as SO_SNDBUF is
    #[arg(short = 'B', value_name = "SIZE", default_value = "512k", value_parser = parse_size)]
    pub buffer_size: usize,

    /// Round trips [default: 1]
    #[arg(short = 'I', value_name = "COUNT", value_parser = parse_count)]
    pub iterations: Option<u64>,

    /// Transfers each way in a round trip [default: 1000]
    #[arg(short = 'C', value_name = "COUNT", value_parser = parse_count)]
    pub transfers: Option<u64>,

    /// Bytes in a transfer, such as 64 or 64k, or `all` for the long series [default: 1000]
    #[arg(short = 'S', value_name = "SIZE", value_parser = parse_transfer_size)]
    pub size: Option<TransferSize>,

    /// Port of the server
    #[arg(short = 'p', default_value_t = 7471, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,

    /// Largest write that travels inside its work request (rsockets only) [default: 128]
    #[arg(short = 'i', value_name = "BYTES")]
    pub inline: Option<u32>,

    /// Probe the peer after this long without traffic; 0 is never
    #[arg(short = 'k', value_name = "SECONDS", default_value_t = 0)]
    pub keepalive: u16,

    /// Test option, by letter or word; repeatable
    #[arg(short = 'T', value_name = "OPTION", ignore_case = true)]
    pub test_options: Vec<TestOption>,

    /// Print one JSON object for each test instead of the table
    #[arg(long)]
    pub json: bool,

    /// Time each round trip, and add percentiles of usec/xfer
    #[arg(long)]
    pub percentiles: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Name,
    Ip,
    Ipv6,
    Gid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TestOption {
    /// (s) Ordinary socket calls instead of rsockets
    #[value(aliases = ["s", "sockets"])]
    Socket,
    /// (a) Poll before each call
    #[value(aliases = ["a", "asynchronous"])]
    Async,
    /// (b) Sleep while waiting
    #[value(aliases = ["b", "block"])]
    Blocking,
    /// (f) Serve from a forked child; implies `socket`
    #[value(alias = "f")]
    Fork,
    /// (n) Spin while waiting (the default)
    #[value(aliases = ["n", "nonblock"])]
    Nonblocking,
    /// (r) Resolve addresses through the RDMA connection manager
    #[value(alias = "r")]
    Resolve,
    /// (v) Check every byte
    #[value(alias = "v")]
    Verify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferSize {
    All,
    Bytes(usize),
}

fn parse_transfer_size(text: &str) -> Result<TransferSize, String> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(TransferSize::All);
    }
    parse_size(text).map(TransferSize::Bytes)
}

impl Options {
    pub fn has(&self, option: TestOption) -> bool {
        self.test_options.contains(&option)
    }

    pub fn is_client(&self) -> bool {
        self.server.is_some()
    }

    pub fn uses_sockets(&self) -> bool {
        self.has(TestOption::Socket) || self.has(TestOption::Fork)
    }

    /// The later of `blocking` and `nonblocking` wins.
    pub fn blocks(&self) -> bool {
        let last = |wanted| self.test_options.iter().rposition(|option| *option == wanted);
        last(TestOption::Blocking) > last(TestOption::Nonblocking)
    }
}

#[cfg(test)]
pub fn parse(line: &str) -> Options {
    Options::parse_from(std::iter::once("rstream").chain(line.split_whitespace()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_are_those_of_the_original() {
        let options = parse("");
        assert_eq!((options.port, options.buffer_size), (7471, 1 << 19));
        assert!(!options.blocks() && !options.uses_sockets() && !options.is_client());
    }

    #[test]
    fn test_options_go_by_letter_or_word() {
        let options = parse("-Tf -T VERIFY -T block");
        assert!(options.uses_sockets() && options.has(TestOption::Verify) && options.blocks());
        assert!(!parse("-T b -T n").blocks());
    }
}
