//! The links in `rsrust ss`.

use std::io::{self, Write};

use rsrust_status::{Link, Path, Remote};
use serde_json::{Value, json};

use super::processes::Process;
use crate::output::{Table, short_size};

pub struct Row<'a> {
    pub process: &'a Process,
    pub link: &'a Link,
}

pub fn print_table(rows: &[Row<'_>], out: &mut impl Write) -> io::Result<()> {
    let mut table = Table::new(&["Process", ">PID", "Link", "Role", "Peer", ">Lanes", ">Memory"]);
    for Row { process, link } in rows {
        let (path, peer) = match link.remote {
            Remote::Process(pid) => (link.path.name().into(), format!("pid {pid}")),
            Remote::Host(address) => (format!("rdma:{}", link.device()), address.to_string()),
        };
        table.add([
            process.name.clone(),
            process.pid.to_string(),
            path,
            link.role.name().into(),
            peer,
            link.lanes.to_string(),
            short_size(link.memory),
        ]);
    }
    table.print(out)
}

impl Row<'_> {
    pub fn to_json(&self) -> Value {
        let Self { process, link } = self;
        let (peer_pid, peer_host) = match link.remote {
            Remote::Process(pid) => (Some(pid), None),
            Remote::Host(address) => (None, Some(address.to_string())),
        };
        json!({
            "process": process.name,
            "pid": process.pid,
            "netns": process.netns,
            "role": link.role.name(),
            "path": link.path.name(),
            "device": (link.path == Path::Rdma).then(|| link.device()),
            "peer_pid": peer_pid,
            "peer_host": peer_host,
            "lanes": link.lanes,
            "memory": link.memory,
        })
    }
}
