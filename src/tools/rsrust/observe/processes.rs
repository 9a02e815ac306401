//! Finds the preloaded processes through /proc.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, bail};
use procfs::process::{FDTarget, Status};
use procfs::{FromRead, ProcError, ProcResult};
use rsrust_status::{MEMFD_NAME, ReadError, Snapshot};

use super::namespace;
use crate::cli::ProcessFilter;
use crate::output::{plain, warn};

pub struct Process {
    pub pid: u32,
    /// Plain text, whatever the process calls itself.
    pub name: String,
    /// Tells this board from the one the same process had before an exec.
    pub board: u64,
    pub netns: Option<u64>,
    pub status: Snapshot,
}

pub struct Survey {
    pub processes: Vec<Process>,
    /// Some processes belong to other users.
    pub some_hidden: bool,
}

pub fn survey(filter: &ProcessFilter) -> anyhow::Result<Survey> {
    let named = !filter.pids.is_empty();
    let mut pids = filter.pids.clone();
    if !named {
        let all = procfs::process::all_processes().context("cannot list /proc")?;
        pids.extend(all.flatten().map(|process| process.pid.cast_unsigned()));
    }
    pids.sort_unstable();
    pids.dedup();

    let mut survey = Survey { processes: Vec::new(), some_hidden: false };
    for pid in pids {
        match BoardFile::all_of(pid) {
            Ok(boards) => survey.processes.extend(boards.iter().find_map(|b| b.read_for(pid))),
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

/// A descriptor of another process that has the name of a status board.
pub struct BoardFile {
    pub file: File,
    pub inode: u64,
    descriptor: String,
}

impl BoardFile {
    pub fn all_of(pid: u32) -> ProcResult<Vec<Self>> {
        let name = FDTarget::MemFD(format!("{MEMFD_NAME} (deleted)"));
        let descriptors = procfs::process::Process::new(pid.cast_signed())?.fd()?.flatten();
        let boards = descriptors.filter(|descriptor| descriptor.target == name);
        let link = |fd| format!("/proc/{pid}/fd/{fd}");
        Ok(boards.filter_map(|board| Self::open(link(board.fd).as_ref())).collect())
    }

    pub fn is_held_by(&self, pid: u32) -> bool {
        fs::metadata(format!("/proc/{pid}/fd/{}", self.descriptor))
            .is_ok_and(|metadata| metadata.is_file() && metadata.ino() == self.inode)
    }

    /// The descriptor may have been replaced by now, and merely opening a pipe or a device has
    /// effects, so look first through O_PATH.
    fn open(link: &Path) -> Option<Self> {
        let handle = File::options().read(true).custom_flags(libc::O_PATH).open(link).ok()?;
        let inode = handle.metadata().ok().filter(|metadata| metadata.is_file())?.ino();
        let same_file = format!("/proc/self/fd/{}", handle.as_raw_fd());
        let file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(same_file).ok()?;
        Some(Self { file, inode, descriptor: link.file_name()?.to_str()?.to_owned() })
    }

    /// `None` if the board is a parent's, which the process has only inherited.
    fn read_for(&self, pid: u32) -> Option<Process> {
        let status = match Snapshot::read(&self.file) {
            Ok(status) => status,
            Err(ReadError::NotABoard) => return None,
            Err(error) => {
                warn(format_args!("process {pid}: {error}"));
                return None;
            }
        };
        let name = plain(read_text(pid, "comm")?.trim_end_matches('\n'));
        (status.pid == innermost_pid(pid)?).then_some(Process {
            pid,
            name,
            board: self.inode,
            netns: namespace::of_process(pid),
            status,
        })
    }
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
