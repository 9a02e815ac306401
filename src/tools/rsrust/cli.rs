//! The command line.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueHint};
use rsrust_status::{Path, Reason};

pub const LONGEST_BENCH_TIME: Duration = Duration::from_secs(60);

/// Run unmodified TCP programs over RDMA or shared memory, and see what each connection does
#[derive(Parser)]
#[command(name = "rsrust", version, max_term_width = 100)]
#[command(after_help = "\
Examples:
  rsrust run -- iperf3 -s                      accelerate a server
  rsrust run --summary -- iperf3 -c 10.0.0.1   and a client; say which path the bytes took
  rsrust ss                                    which connections are accelerated, and if not, why
  rsrust off --pid 4242                        move a running program back to TCP
  rsrust doctor                                is this host ready for RDMA?")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the report as JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program with the library preloaded
    #[command(after_help = "\
Examples:
  rsrust run -- redis-server
  rsrust run --summary -- iperf3 -c 10.0.0.1
  rsrust run --mode require --fabric rdma -- iperf3 -c 10.0.0.1
  rsrust run --rule 'port=22 mode=off' -- ./backup.sh")]
    Run(Run),
    /// List the connections of preloaded processes, with the path of each
    #[command(after_help = "\
Examples:
  rsrust ss
  rsrust ss --path tcp --explain        what is not accelerated, and what to do about it
  rsrust ss --netns /proc/4242/ns/net   the container or pod that process 4242 is in
  rsrust ss --pid 4242 --json")]
    Ss(Ss),
    /// Show live rates on each path
    #[command(after_help = "\
Examples:
  rsrust top
  rsrust top --connections --delay 0.5
  rsrust top --iterations 1 --json")]
    Top(Top),
    /// Print counters in the Prometheus text format
    #[command(after_help = "\
Examples:
  rsrust metrics >rsrust.tmp && mv rsrust.tmp rsrust.prom
  rsrust metrics --by-service           totals that outlast each worker")]
    Metrics(Metrics),
    /// Move running programs' connections back to TCP, and keep new ones there
    #[command(after_help = "\
Examples:
  rsrust off --pid 4242     that process, its descendants, and those that they start later
  rsrust off --port 6379    the connections to that port, in every preloaded process
  rsrust off --all          every preloaded process that is running now
  rsrust off --host         those too that start later, until `rsrust on --host`")]
    Off(Target),
    /// Undo `rsrust off`
    #[command(after_help = "Example:\n  rsrust on --pid 4242")]
    On(Target),
    /// Check this host, the RDMA path to another, a service or a process, and say what to mend
    #[command(after_help = "\
Examples:
  rsrust doctor
  rsrust doctor 10.0.0.2                the route and the RDMA path to that peer
  sudo -u postgres rsrust doctor        as the user that the service runs as
  rsrust doctor --register 4G           will the adapter take this much memory?
  rsrust doctor --unit redis-server     what does this service's sandbox forbid?
  rsrust doctor --pid 4242              why does this process get no lane?

The exit status is 1 if a check fails, and 0 if there are only warnings.")]
    Doctor(Doctor),
    /// One end of the doctor's self-test: the server, or with a port the client
    #[command(hide = true)]
    EchoTest { port: Option<u16> },
    /// Measure checked transfers on plain TCP and on lanes, on this host or to another
    #[command(after_help = "\
Examples:
  rsrust bench                          on this host
  rsrust bench --serve 10.0.0.1         on one host, and then on the other:
  rsrust bench 10.0.0.1
  RSRUST_RAILS=on rsrust bench 10.0.0.1 --time 10 --json")]
    Bench(Bench),
    /// One end of one of the bench's loads: the server, or with a time the client
    #[command(hide = true)]
    BenchWorker(BenchWorker),
    /// Show the settings in force and where each came from
    #[command(after_help = "\
Examples:
  rsrust config
  rsrust config --config new.toml --program nginx     check a file before installing it")]
    Config(Config),
    /// Say what a reason for staying on TCP means, and what to do about it
    #[command(after_help = "Example:\n  rsrust explain memlock")]
    Explain {
        /// All of them, if none is named
        #[arg(hide_possible_values = true)]
        #[arg(value_parser = named(Reason::ALL.iter().map(|r| r.name()), Reason::from_name))]
        reason: Option<Reason>,
    },
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(rsrust completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Run {
    /// At exit, print how many connections and bytes took each path, on standard error
    #[arg(short, long)]
    pub summary: bool,
    /// Preload this file instead of the one installed with this command
    #[arg(long, value_name = "FILE")]
    pub library: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub settings: Overrides,
}

#[derive(Args)]
#[command(next_help_heading = "Settings (each sets its RSRUST_ variable)")]
pub struct Overrides {
    /// When a connection gets a lane: once busy, at once, at once or else fail, or never; `observe`
    /// only says which could have had one
    #[arg(long, ignore_case = true, value_parser = ["auto", "eager", "require", "observe", "off"])]
    pub mode: Option<String>,
    /// shm, rdma or both
    #[arg(long)]
    pub fabric: Option<String>,
    /// A rule such as 'role=client port=5001 mode=eager'; may be repeated
    #[arg(long = "rule", value_name = "RULE")]
    pub rules: Vec<String>,
    /// How long to poll before sleeping, such as 50us
    #[arg(long, value_name = "TIME")]
    pub spin: Option<String>,
    /// The size of each ring, such as 256k
    #[arg(long, value_name = "SIZE")]
    pub ring_size: Option<String>,
    /// The most memory that a process may hold in rings
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<String>,
    /// A secret that RDMA peers must share
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// A folder in which containers on one host meet
    #[arg(long, value_name = "DIR")]
    pub rendezvous: Option<PathBuf>,
    /// off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL")]
    pub log: Option<String>,
    /// Log here instead of on standard error
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
    /// Read this configuration file instead of the usual ones
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Args)]
pub struct ProcessFilter {
    /// Only these processes
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',')]
    pub pids: Vec<u32>,
}

#[derive(Args)]
pub struct Metrics {
    #[command(flatten)]
    pub processes: ProcessFilter,
    /// Label by service instead of by process, and count the workers that have ended too
    #[arg(long)]
    pub by_service: bool,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Target {
    /// These processes, and their descendants
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',')]
    pub pids: Vec<u32>,
    /// Only connections whose server has this port
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// Every preloaded process that you may switch
    #[arg(long, conflicts_with_all = ["pids", "port"])]
    pub all: bool,
    /// As --all, and it lasts through restarts, by the file /etc/rsrust.off
    #[arg(long, conflicts_with_all = ["pids", "port", "all"])]
    pub host: bool,
}

#[derive(Args)]
pub struct Ss {
    #[command(flatten)]
    pub processes: ProcessFilter,
    /// Only connections with this port at either end
    #[arg(long)]
    pub port: Option<u16>,
    /// Only connections that are now on this path
    #[arg(long, value_parser = named(Path::ALL.iter().map(|path| path.name()), Path::from_name))]
    pub path: Option<Path>,
    /// Only this network namespace: its number, its name in `ip netns`, or /proc/PID/ns/net
    #[arg(long, value_name = "NAMESPACE")]
    pub netns: Option<String>,
    /// Follow the list with advice on each reason in it
    #[arg(short, long)]
    pub explain: bool,
}

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    pub processes: ProcessFilter,
    /// A row for each connection instead of each process
    #[arg(short, long)]
    pub connections: bool,
    /// Time between updates
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub delay: Duration,
    /// Stop after this many updates
    #[arg(short = 'n', long, value_name = "COUNT")]
    pub iterations: Option<u64>,
}

#[derive(Args)]
pub struct Doctor {
    /// A peer's name or address; nothing needs to run there
    #[arg(value_hint = ValueHint::Hostname)]
    pub host: Option<String>,
    /// Register memory in growing steps up to this much, and at most half of what is free
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = size)]
    pub register: u64,
    /// Check this systemd service, by name or by its file, and print the drop-in that mends it
    #[arg(long, value_name = "UNIT", conflicts_with_all = ["host", "register", "pid"])]
    pub unit: Option<String>,
    /// Check this running process
    #[arg(short, long, conflicts_with_all = ["host", "register"])]
    pub pid: Option<u32>,
}

#[derive(Args)]
pub struct Bench {
    /// Where `rsrust bench --serve` runs; without it, both ends run here
    #[arg(value_hint = ValueHint::Hostname)]
    pub host: Option<String>,
    /// Serve one run at this address of this host, or else at 127.0.0.1
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1")]
    #[arg(conflicts_with_all = ["host", "time"])]
    pub serve: Option<IpAddr>,
    /// The server's TCP port
    #[arg(long, default_value = "7472")]
    pub port: u16,
    /// How long each of the ten runs takes
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = bench_time)]
    pub time: Duration,
}

#[derive(Args)]
pub struct BenchWorker {
    pub load: String,
    pub address: SocketAddr,
    #[arg(value_parser = bench_time)]
    pub time: Option<Duration>,
}

#[derive(Args)]
pub struct Config {
    /// Show only the rules that concern this program
    #[arg(long, value_hint = ValueHint::CommandName)]
    pub program: Option<OsString>,
    #[command(flatten)]
    pub settings: Overrides,
}

fn named<T: Clone + Send + Sync + 'static>(
    names: impl Iterator<Item = &'static str>,
    from_name: fn(&str) -> Option<T>,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(move |name| from_name(&name).ok_or("unknown name"))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds from 0.05 to 3600")
}

fn bench_time(text: &str) -> Result<Duration, &'static str> {
    let time = seconds(text).ok().filter(|time| *time <= LONGEST_BENCH_TIME);
    time.ok_or("expected seconds from 0.05 to 60")
}

fn size(text: &str) -> Result<u64, &'static str> {
    let size = rsrust_settings::parse_size(text).filter(|bytes| *bytes >= 1 << 20);
    size.ok_or("expected a size of at least 1 MiB, such as 64M or 4G")
}
