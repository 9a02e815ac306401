//! Only a socket that is wholly seen may have a lane.

use rsrust_status::{Reason, Role};

use crate::sockets::connection::{Connection, options};
use crate::sys::process::{latest_process, numbered_entries};
use crate::sys::tcp;

impl Connection {
    /// The last check before a lane comes up. Pins the socket if it fails.
    pub fn is_eligible(&mut self) -> bool {
        if options::has_kernel_option(self.fd) {
            self.pin(Reason::Unsupported);
        } else if !self.counts_match_kernel() {
            self.pin(Reason::UnseenIo);
        }
        self.may_get_lane() && self.common.lent_since.is_none() && !self.common.read_shut
    }

    /// Whether every byte passed our hooks. A direction with a call under way cannot be checked.
    pub fn counts_match_kernel(&self) -> bool {
        let (Ok(kernel), common) = (tcp::counts(self.fd), &self.common) else { return false };
        let syn = i64::from(common.role == Some(Role::Client));
        let written = common.tcp_sent as i64 + syn + i64::from(common.write_shut);
        let read = common.tcp.read as i64;
        (common.raw_writers > 0 || kernel.written.contains(&written))
            && (common.raw_readers > 0
                || kernel.read.contains(&read)
                || kernel.fin_received && kernel.read.contains(&(read + 1)))
    }

    /// False while a program that inherited the socket through an exec still holds it.
    pub(super) fn is_wholly_ours(&mut self) -> bool {
        if let Some(first) = self.common.lent_since {
            let inode = tcp::inode(self.fd).unwrap_or(0);
            if is_held_since(first, inode).unwrap_or(true) {
                self.report.on_tcp(Reason::Exec);
                return false;
            }
            self.common.lent_since = None;
        }
        true
    }
}

/// Whether a process other than ours, started from `first` on, holds the socket.
fn is_held_since(first: i32, inode: u64) -> Option<bool> {
    let (latest, own, link) =
        (latest_process()?, crate::runtime::process_id(), format!("socket:[{inode}]"));
    let is_recent = |id: &i32| match latest >= first - 1 {
        true => (first..=latest).contains(id),
        // The ids have wrapped round.
        false => *id >= first || *id <= latest,
    };
    let holds = |id: i32| {
        numbered_entries(format!("/proc/{id}/fd")).into_iter().flatten().any(|fd| {
            rustix::fs::readlink(format!("/proc/{id}/fd/{fd}"), Vec::new())
                .is_ok_and(|target| target.as_bytes() == link.as_bytes())
        })
    };
    Some(numbered_entries("/proc")?.filter(is_recent).filter(|id| *id != own).any(holds))
}
