//! The sockets that a fork has given this process, until it first needs one of them.
//!
//! Most children only start another program, so their connections are not built before then.

use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_os::Os;
use rsrust_socket::{Snapshot, SocketId, Stake};

use crate::connection::Connection;
use crate::sets::{MemberSnapshot, Set};

/// What a child needs to know of one socket.
pub struct SocketPlan {
    pub socket: Snapshot,
    members: Vec<MemberSnapshot>,
}

impl SocketPlan {
    pub fn of<O: Os>(conn: &mut Connection<O>) -> Arc<Self> {
        let (socket, members) = conn.parts();
        Arc::new(Self { socket: socket.sharing().snapshot(), members: members.snapshot() })
    }
}

/// It serves every fork until the socket is next locked.
pub struct KeptPlan<O: Os> {
    pub plan: Arc<SocketPlan>,
    pub stake: Stake<O>,
}

/// The parent's sockets as of one fork, in the order of their ids. Of some nothing is known.
pub type Planned = Arc<[(SocketId, Option<Arc<SocketPlan>>)]>;

pub struct Inherited<O: Os> {
    /// Its place among the [`Heritage::planned`].
    pub at: usize,
    pub fd: RawFd,
    pub aliases: Vec<RawFd>,
    pub stake: Stake<O>,
}

pub struct Heritage<O: Os> {
    /// The parent's memory, which is only read.
    pub planned: Planned,
    /// By their index here.
    pub sockets: Vec<Inherited<O>>,
    pub sets: Vec<Arc<Set<O>>>,
}

impl<O: Os> Heritage<O> {
    pub(crate) fn id(index: usize) -> SocketId {
        SocketId { index: index as u32, serial: index as u32 + 1 }
    }

    /// Gives the sockets up as a process that is leaving. Returns false if one needs more than that.
    pub(crate) fn depart(&mut self) -> bool {
        self.sockets.iter_mut().all(|Inherited { at, stake, .. }| {
            self.planned[*at].1.as_ref().is_some_and(|plan| stake.depart(&plan.socket))
        })
    }

    /// For a child of this process, after a fork that we did not see coming.
    pub(crate) fn plan_of(&self, id: SocketId) -> Option<KeptPlan<O>> {
        let Inherited { at, stake, .. } = self.sockets.get(id.index as usize)?;
        Some(KeptPlan { plan: self.planned[*at].1.clone()?, stake: stake.uncounted() })
    }

    pub(crate) fn build(&self, inherited: Inherited<O>, conn: &mut Connection<O>) {
        let plan = self.planned[inherited.at].1.as_deref();
        inherited.aliases.into_iter().for_each(|fd| conn.add_descriptor(fd));
        let (socket, members) = conn.parts();
        socket.sharing().inherit(inherited.stake, plan.map(|plan| &plan.socket));
        for member in plan.iter().flat_map(|plan| &plan.members) {
            if let Some(set) = self.sets.iter().find(|set| set.name() == member.set) {
                members.inherit(socket, set, *member);
            }
        }
    }
}
