//! Sums over connections, and the line of text in which a process leaves them behind.

use std::{array, fmt};

use crate::layout::{FAILURE_WORDS, HEADER_WORDS, PATHS, decode_failure, header as at};
use crate::{CompletionStatus, Connection, Failure, Path, Reason, Step};

const REASONS: usize = Reason::ALL.len();

/// Bytes in each direction. Sums saturate, because another process supplies the terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
}

impl Traffic {
    pub fn both_ways(self) -> u64 {
        self.sent.saturating_add(self.received)
    }

    fn add(&mut self, more: Self) {
        increase(&mut self.sent, more.sent);
        increase(&mut self.received, more.received);
    }
}

fn increase(count: &mut u64, more: u64) {
    *count = count.saturating_add(more);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Totals {
    pub(crate) connections: [u64; PATHS],
    pub(crate) traffic: [Traffic; PATHS],
    pub(crate) reasons: [u64; REASONS],
    pub(crate) tcp_bytes: [u64; REASONS],
    pub(crate) failures: [Option<Failure>; REASONS],
    pub time: CpuTime,
}

/// What `observe` mode has measured, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    /// In the calls on connections that could have had a lane, and in waits for them.
    pub in_sockets: u64,
    pub all: u64,
}

impl Default for Totals {
    fn default() -> Self {
        Self::decode(&[0; HEADER_WORDS])
    }
}

impl Totals {
    pub(crate) fn decode(header: &[u64; HEADER_WORDS]) -> Self {
        Self {
            connections: array::from_fn(|path| header[at::CONNECTIONS + path]),
            traffic: array::from_fn(|path| Traffic {
                sent: header[at::SENT + path],
                received: header[at::RECEIVED + path],
            }),
            reasons: array::from_fn(|reason| header[at::REASONS + reason]),
            tcp_bytes: array::from_fn(|reason| header[at::REASON_BYTES + reason]),
            failures: array::from_fn(|reason| {
                decode_failure(&header[at::FAILURES + reason * FAILURE_WORDS..])
            }),
            time: CpuTime { in_sockets: header[at::SOCKET_TIME], all: header[at::CPU_TIME] },
        }
    }

    /// A connection counts under the latest lane it had, and under TCP if it never had one.
    pub fn connections(&self, path: Path) -> u64 {
        self.connections[path as usize]
    }

    pub fn traffic(&self, path: Path) -> Traffic {
        self.traffic[path as usize]
    }

    /// How many connections never had a lane, for this reason.
    pub fn kept_on_tcp(&self, reason: Reason) -> u64 {
        self.reasons[reason as usize]
    }

    /// The bytes, both ways, that this reason left on TCP, whether or not there was ever a lane.
    pub fn tcp_bytes(&self, reason: Reason) -> u64 {
        self.tcp_bytes[reason as usize]
    }

    pub fn last_failure(&self, reason: Reason) -> Option<Failure> {
        self.failures[reason as usize]
    }

    pub fn add_connection(&mut self, connection: &Connection) {
        increase(&mut self.connections[connection.best_path as usize], 1);
        for &path in Path::ALL {
            self.traffic[path as usize].add(connection.traffic(path));
        }
        if let (Path::Tcp, Some(reason)) = (connection.best_path, connection.reason) {
            increase(&mut self.reasons[reason as usize], 1);
        }
        for (reason, bytes) in connection.tcp_bytes_by_reason() {
            increase(&mut self.tcp_bytes[reason as usize], bytes);
        }
        if let Some(failure) = connection.failure {
            self.failures[failure.reason as usize] = Some(failure);
        }
    }

    pub fn add(&mut self, more: &Self) {
        increase(&mut self.time.in_sockets, more.time.in_sockets);
        increase(&mut self.time.all, more.time.all);
        for path in 0..PATHS {
            increase(&mut self.connections[path], more.connections[path]);
            self.traffic[path].add(more.traffic[path]);
        }
        for reason in 0..REASONS {
            increase(&mut self.reasons[reason], more.reasons[reason]);
            increase(&mut self.tcp_bytes[reason], more.tcp_bytes[reason]);
            self.failures[reason] = more.failures[reason].or(self.failures[reason]);
        }
    }
}

/// One process's totals as `key=value` words, such as
/// `pid=7 board=41 tcp.connections=1 … bytes.memlock=9 reason.memlock=1 failure.memlock=reg_mr:12:262144:65536`.
///
/// A board is reported when it is made, with no connection, and again at each exec and at the exit.
/// Its last line is the one that counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub pid: u32,
    pub board: u64,
    pub totals: Totals,
}

impl Summary {
    /// For a process that could make no board.
    pub fn of_failure(pid: u32, failure: Failure) -> Self {
        let mut totals = Totals::default();
        totals.failures[failure.reason as usize] = Some(failure);
        Self { pid, board: u64::MAX - u64::from(pid), totals }
    }

    /// Skips words it does not know, so that a later release may add some.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace().filter_map(|word| word.split_once('='));
        let mut leading = |key| words.next().filter(|word| word.0 == key).map(|word| word.1);
        let (pid, board) = (leading("pid")?.parse().ok()?, leading("board")?.parse().ok()?);
        let mut totals = Totals::default();
        for (key, value) in words {
            let _ = parse_word(&mut totals, key, value);
        }
        Some(Self { pid, board, totals })
    }
}

fn parse_word(totals: &mut Totals, key: &str, value: &str) -> Option<()> {
    let path = |name| Path::from_name(name).map(|path| path as usize);
    let count = match key.split_once('.')? {
        ("failure", name) => {
            let reason = Reason::from_name(name)?;
            let mut parts = value.split(':');
            totals.failures[reason as usize] = Some(Failure {
                reason,
                step: Step::from_name(parts.next()?)?,
                errno: parts.next()?.parse().ok()?,
                wanted: parts.next()?.parse().ok()?,
                limit: parts.next()?.parse().ok()?,
                completion: CompletionStatus(parts.next().map_or(Ok(0), str::parse).ok()?),
            });
            return Some(());
        }
        ("time", "sockets") => &mut totals.time.in_sockets,
        ("time", "all") => &mut totals.time.all,
        ("reason", name) => &mut totals.reasons[Reason::from_name(name)? as usize],
        ("bytes", name) => &mut totals.tcp_bytes[Reason::from_name(name)? as usize],
        (name, "connections") => &mut totals.connections[path(name)?],
        (name, "sent") => &mut totals.traffic[path(name)?].sent,
        (name, "received") => &mut totals.traffic[path(name)?].received,
        _ => return None,
    };
    *count = value.parse().ok()?;
    Some(())
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid={} board={}", self.pid, self.board)?;
        for &path in Path::ALL {
            let (name, Traffic { sent, received }) = (path.name(), self.totals.traffic(path));
            write!(f, " {name}.connections={}", self.totals.connections(path))?;
            write!(f, " {name}.sent={sent} {name}.received={received}")?;
        }
        if let CpuTime { in_sockets, all: all @ 1.. } = self.totals.time {
            write!(f, " time.sockets={in_sockets} time.all={all}")?;
        }
        for &reason in Reason::ALL {
            let (name, count) = (reason.name(), self.totals.kept_on_tcp(reason));
            if let bytes @ 1.. = self.totals.tcp_bytes(reason) {
                write!(f, " bytes.{name}={bytes}")?;
            }
            if count > 0 {
                write!(f, " reason.{name}={count}")?;
            }
            if let Some(failure) = self.totals.last_failure(reason) {
                let Failure { step, errno, wanted, limit, .. } = failure;
                write!(f, " failure.{name}={}:{errno}:{wanted}:{limit}", step.name())?;
                if failure.completion != CompletionStatus::NONE {
                    write!(f, ":{}", failure.completion.0)?;
                }
            }
        }
        Ok(())
    }
}
