//! Finds the preloaded processes through /proc.

use std::fs;

use anyhow::bail;
use procfs::process::Status;
use procfs::{FromRead, ProcError};
use rsrust_status::{
    Backlog, MEMFD_NAME, Path, ReadError, Reason, SERVICE_MEMFD_NAME, ServiceSnapshot, Snapshot,
};

use super::files::MemFile;
use super::lanes::SharedLanes;
use super::{namespace, tree};
use crate::cli::ProcessFilter;
use crate::library;
use crate::output::{plain, warn};

pub struct Process {
    pub pid: u32,
    /// Plain text, whatever the process calls itself.
    pub name: String,
    /// Tells this board from the one the same process had before an exec.
    pub board: u64,
    pub netns: Option<u64>,
    pub status: Snapshot,
    /// For each open connection that has a lane, its share of the memory that is really in use.
    pub memory: Vec<Option<u64>>,
}

pub struct Survey {
    pub processes: Vec<Process>,
    /// Some processes belong to other users.
    pub some_hidden: bool,
}

pub fn survey(filter: &ProcessFilter) -> anyhow::Result<Survey> {
    let named = !filter.pids.is_empty();
    let mut pids = if named { filter.pids.clone() } else { tree::all()? };
    pids.sort_unstable();
    pids.dedup();

    let mut survey = Survey { processes: Vec::new(), some_hidden: false };
    for pid in pids {
        match Process::read(pid) {
            Ok(process) => survey.processes.extend(process),
            Err(error) => match (&error, named) {
                (ProcError::PermissionDenied(_), true) => bail!("only root may read process {pid}"),
                (ProcError::PermissionDenied(_), false) => survey.some_hidden = true,
                (ProcError::NotFound(_), true) => bail!("there is no process {pid}"),
                (_, true) => bail!("cannot read process {pid}: {error}"),
                (_, false) => {}
            },
        }
    }
    Ok(survey)
}

impl Process {
    /// `None` if it has had no connection.
    pub fn read(pid: u32) -> Result<Option<Self>, ProcError> {
        let boards = MemFile::all_of(pid, MEMFD_NAME, false)?;
        let mut process = boards.iter().find_map(|board| Self::from_board(pid, board));
        process.iter_mut().for_each(Self::look_at_rings);
        Ok(process)
    }

    /// `None` if the board is a parent's, which the process has only inherited.
    fn from_board(pid: u32, board: &MemFile) -> Option<Self> {
        let status = match Snapshot::read(&board.file) {
            Ok(status) => status,
            Err(ReadError::NotABoard) => return None,
            Err(error) => {
                warn(format_args!("process {pid}: {error}"));
                return None;
            }
        };
        let (name, netns) = (name_of(pid)?, namespace::of_process(pid));
        let memory = Vec::new();
        (status.pid == innermost_pid(pid)?).then_some(Self {
            pid,
            name,
            board: board.inode,
            netns,
            status,
            memory,
        })
    }

    /// Adds what a process cannot publish while it makes no call.
    fn look_at_rings(&mut self) {
        let has_shared = self.status.open.iter().any(|it| it.path == Path::Shm);
        let shared = has_shared.then(|| SharedLanes::of(self));
        let links = self.status.links.iter().filter(|link| link.path == Path::Rdma);
        let (pinned, lanes) = links.fold((0, 0), |(memory, lanes): (u64, u64), link| {
            (memory.saturating_add(link.memory), lanes.saturating_add(link.lanes))
        });
        for connection in &mut self.status.open {
            self.memory.push(match (connection.path, &shared) {
                (Path::Rdma, _) => pinned.checked_div(lanes),
                (Path::Shm, Some(shared)) => shared.memory(connection),
                _ => None,
            });
            if connection.path != Path::Rdma {
                let unread = shared.as_ref().and_then(|it| it.unread(connection)).unwrap_or(0);
                connection.backlog = Backlog { unread, unsent: 0 };
            }
            if shared.as_ref().is_some_and(|it| it.is_switched_off(connection)) {
                (connection.path, connection.reason) = (Path::Tcp, Some(Reason::SwitchedOff));
            }
        }
    }
}

/// What the process and its forked relatives state together, with the inode that tells it from others.
pub fn read_service(pid: u32) -> Option<(u64, ServiceSnapshot)> {
    let files = MemFile::all_of(pid, SERVICE_MEMFD_NAME, false).ok()?;
    files.iter().find_map(|it| Some((it.inode, ServiceSnapshot::read(&it.file).ok()?)))
}

pub fn has_library(pid: u32) -> bool {
    read_text(pid, "maps").is_some_and(|maps| maps.contains(library::FILE_NAME))
}

/// Plain text, whatever the process calls itself.
pub fn name_of(pid: u32) -> Option<String> {
    Some(plain(read_text(pid, "comm")?.trim_end_matches('\n')))
}

/// The systemd service that it belongs to.
pub fn unit_of(pid: u32) -> Option<String> {
    let groups = read_text(pid, "cgroup")?;
    let mut parts = groups.lines().flat_map(|line| line.rsplit('/'));
    parts.find(|part| part.ends_with(".service") && !part.starts_with("user@")).map(plain)
}

/// The id by which a process knows itself, which differs from ours for it in a container.
fn innermost_pid(pid: u32) -> Option<u32> {
    status_of(pid)?.nstgid.map_or(Some(pid), |ids| Some(ids.last()?.cast_unsigned()))
}

/// `Process::status` refuses a process whose name is not UTF-8.
pub fn status_of(pid: u32) -> Option<Status> {
    Status::from_read(read_text(pid, "status")?.as_bytes()).ok()
}

fn read_text(pid: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}
