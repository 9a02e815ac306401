//! The figures of a whole run, as tables or as JSON.

use std::collections::BTreeSet;
use std::io::{self, Write};

use rsrust_status::{Path, Reason, Snapshot, Totals};
use serde_json::{Value, json};

use super::host::Host;
use super::load::Load;
use super::worker::Outcome;
use crate::advice::{advice, describe};
use crate::output::{Table, print_json, print_wrapped, short_size};

const ROLES: [&str; 2] = ["client", "server"];

/// One load, plain or preloaded.
pub struct Run {
    client: Outcome,
    server: Outcome,
    /// The client's, as are its links.
    totals: Totals,
    links: BTreeSet<String>,
}

impl Run {
    pub fn new(client: Outcome, server: Outcome, status: Option<Snapshot>) -> Self {
        let totals = status.as_ref().map(Snapshot::totals).unwrap_or_default();
        let links = status.iter().flat_map(|status| &status.links);
        let devices = links.filter(|link| link.path == Path::Rdma).map(|link| link.device());
        let shm = (totals.traffic(Path::Shm).both_ways() > 0).then(|| Path::Shm.name().into());
        let links = devices.map(|device| format!("rdma:{device}")).chain(shm).collect();
        Self { client, server, totals, links }
    }

    fn messages_per_second(&self) -> f64 {
        self.client.messages as f64 / self.client.seconds
    }

    /// Both ends together, in microseconds.
    fn cpu_per_message(&self) -> f64 {
        1e6 * (self.client.cpu_seconds + self.server.cpu_seconds) / self.client.messages as f64
    }

    fn lane_share(&self) -> f64 {
        let bytes = |path| self.totals.traffic(path).both_ways();
        self.totals.share_of(bytes(Path::Shm) + bytes(Path::Rdma))
    }

    fn reasons(&self) -> impl Iterator<Item = Reason> {
        self.totals.reasons_worth_telling()
    }

    fn result(&self, load: Load) -> String {
        let rate = self.messages_per_second();
        match load {
            Load::Latency => format!("{:.2} us", 1e6 / rate),
            Load::Bulk => format!("{:.2} Gbit/s", rate * load.message_bytes() as f64 * 8e-9),
            _ => format!("{rate:.0}/s"),
        }
    }

    fn to_json(&self) -> Value {
        json!({
            "messages": self.client.messages,
            "seconds": self.client.seconds,
            "messages_per_second": self.messages_per_second(),
            "cpu_seconds": { "client": self.client.cpu_seconds, "server": self.server.cpu_seconds },
            "lane_share": self.lane_share(),
            "links": self.links,
            "reasons": Vec::from_iter(self.reasons().map(Reason::name)),
        })
    }
}

pub struct Report {
    hosts: [Host; 2],
    /// Each plain, and then preloaded.
    loads: Vec<(Load, [Run; 2])>,
}

impl Report {
    pub fn new(hosts: [Host; 2]) -> Self {
        Self { hosts, loads: Vec::new() }
    }

    pub fn add(&mut self, load: Load, runs: [Run; 2]) {
        self.loads.push((load, runs));
    }

    pub fn print(&self, json: bool, out: &mut impl Write) -> io::Result<()> {
        if json {
            return print_json(out, &self.to_json());
        }
        self.print_loads(out)?;
        writeln!(out)?;
        self.print_hosts(out)?;
        self.print_reasons(out)
    }

    fn print_loads(&self, out: &mut impl Write) -> io::Result<()> {
        let mut table = Table::new(&[
            "Load",
            ">TCP",
            ">rsrust",
            ">Gain",
            ">TCP CPU",
            ">rsrust CPU",
            ">On lanes",
            "Link",
        ]);
        for (load, [plain, preloaded]) in &self.loads {
            table.add([
                load.title().into(),
                plain.result(*load),
                preloaded.result(*load),
                format!("{:.2}", gain(plain, preloaded)),
                format!("{:.2} us", plain.cpu_per_message()),
                format!("{:.2} us", preloaded.cpu_per_message()),
                format!("{:.0}%", 100.0 * preloaded.lane_share()),
                Vec::from_iter(preloaded.links.iter().cloned()).join(" "),
            ]);
        }
        table.print(out)?;
        writeln!(out, "Every byte was checked. CPU is that of both processes, for each message.")
    }

    fn print_hosts(&self, out: &mut impl Write) -> io::Result<()> {
        let mut hosts = Table::new(&["Host", "Kernel", ">Processors", ">Memlock", ">Open files"]);
        let mut adapters =
            Table::new(&["Host", "Port", "State", "Driver", "Firmware", "Network", ">MTU"]);
        let limit = |limit: Option<String>| limit.unwrap_or("unlimited".into());
        for (role, host) in ROLES.into_iter().zip(&self.hosts) {
            hosts.add([
                role.into(),
                host.kernel.clone(),
                host.processors.to_string(),
                limit(host.memlock.map(short_size)),
                limit(host.open_files.map(|count| count.to_string())),
            ]);
            for it in &host.adapters {
                let rate =
                    if it.is_software { "in software, so slower than TCP" } else { &it.rate };
                adapters.add([
                    role.into(),
                    it.port.clone(),
                    it.state.clone(),
                    it.driver.clone(),
                    it.firmware.clone(),
                    format!("{} {rate}", it.link_layer),
                    it.mtu.map(|mtu| mtu.to_string()).unwrap_or_default(),
                ]);
            }
        }
        hosts.print(out)?;
        match self.hosts.iter().all(|host| host.adapters.is_empty()) {
            true => writeln!(out, "No RDMA adapter."),
            false => writeln!(out).and_then(|()| adapters.print(out)),
        }
    }

    fn print_reasons(&self, out: &mut impl Write) -> io::Result<()> {
        let mut told = Vec::new();
        for (_, [_, run]) in self.loads.iter().filter(|(_, [_, run])| run.lane_share() < 0.5) {
            for reason in run.reasons() {
                if !told.contains(&reason) {
                    told.push(reason);
                    let failure = run.totals.last_failure(reason);
                    let step =
                        failure.map(|it| format!(" ({})", describe(&it))).unwrap_or_default();
                    let (name, advice) = (reason.name(), advice(reason));
                    let text = format!("{name}: {}{step} {}", advice.meaning, advice.remedy);
                    print_wrapped(out, "On TCP: ", &text)?;
                }
            }
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        let load = |(load, [plain, preloaded]): &(Load, [Run; 2])| {
            json!({
                "load": load.name(),
                "message_bytes": load.message_bytes(),
                "tcp": plain.to_json(),
                "rsrust": preloaded.to_json(),
                "gain": gain(plain, preloaded),
            })
        };
        let [client, server] = &self.hosts;
        json!({
            "client": client,
            "server": server,
            "loads": Vec::from_iter(self.loads.iter().map(load)),
        })
    }
}

fn gain(plain: &Run, preloaded: &Run) -> f64 {
    preloaded.messages_per_second() / plain.messages_per_second()
}
