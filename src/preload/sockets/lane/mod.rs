//! A connection's lane, on either fabric.

pub mod budget;
mod gate;
pub mod idle;
mod incoming;
mod outgoing;
pub mod shm;

use rsrust_status::Path;

pub use self::incoming::Receive;
pub use self::outgoing::{PEER_CHECK, Sent, Writable};
use self::shm::Shm;
use super::connection::{Common, LaneKind};
use super::rdma::Link;
use crate::runtime;

pub enum Lane {
    Shm(Shm),
    Rdma(Box<Link>),
}

impl Lane {
    pub fn path(&self) -> Path {
        match self {
            Self::Shm(_) => Path::Shm,
            Self::Rdma(_) => Path::Rdma,
        }
    }

    pub fn kind(&self) -> LaneKind {
        match self {
            Self::Shm(_) => LaneKind::Shm,
            Self::Rdma(_) => LaneKind::Rdma { owner: runtime::process_id() },
        }
    }

    pub fn ring_size(&self) -> usize {
        match self {
            Self::Shm(shm) => shm.capacity(),
            Self::Rdma(link) => link.ring_size(),
        }
    }

    pub fn device(&self) -> &str {
        match self {
            Self::Shm(_) => "",
            Self::Rdma(link) => link.device(),
        }
    }

    pub fn resets_on_close(&self) -> bool {
        matches!(self, Self::Rdma(link) if link.is_guarded())
    }

    /// Whether bytes that came by the lane are unread.
    pub fn has_backlog(&self, common: &Common) -> bool {
        match self {
            Self::Shm(shm) => common.receiver.has_backlog(&shm.incoming()),
            Self::Rdma(link) => link.has_backlog(),
        }
    }

    /// Whether a retiring lane has nothing left to do.
    pub fn is_spent(&self, common: &Common) -> bool {
        !self.has_backlog(common) && !matches!(self, Self::Rdma(link) if !link.is_over())
    }
}
