//! One link's entry on the board.

use std::array;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::layout::{LINK_WORDS, link as at};
use crate::slot::{Device, decode_device, encode_device};
use crate::{Board, Path, Role};

/// Where a link leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remote {
    /// Over shared memory. Its id is 0 if it is in another PID namespace.
    Process(u32),
    /// Over RDMA.
    Host(IpAddr),
}

/// The writer's side. The entry is freed on drop.
pub struct LinkEntry {
    board: Arc<Board>,
    index: usize,
}

impl LinkEntry {
    /// `None` if the board lists as many as it can.
    pub fn open(board: &Arc<Board>, role: Role, remote: Remote, device: &str) -> Option<Self> {
        let index = board.links().iter().position(|words| {
            words[at::IDENTITY].compare_exchange(0, at::RESERVED, Acquire, Relaxed).is_ok()
        })?;
        let (path, address) = match remote {
            Remote::Process(pid) => (Path::Shm, pid.into()),
            Remote::Host(IpAddr::V4(ip)) => (Path::Rdma, ip.to_ipv6_mapped().to_bits()),
            Remote::Host(IpAddr::V6(ip)) => (Path::Rdma, ip.to_bits()),
        };
        let (entry, words) = (Self { board: Arc::clone(board), index }, &board.links()[index]);
        let values =
            [address as u64, (address >> 64) as u64].into_iter().chain(encode_device(device));
        words[at::REMOTE..].iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        entry.set_load(0, 0);
        words[at::IDENTITY].store((path as u64) << 8 | role as u64, Release);
        Some(entry)
    }

    #[inline]
    pub fn set_load(&self, lanes: usize, memory: usize) {
        let words = &self.board.links()[self.index];
        words[at::LANES].store(lanes as u64, Relaxed);
        words[at::MEMORY].store(memory as u64, Relaxed);
    }
}

impl Drop for LinkEntry {
    fn drop(&mut self) {
        self.board.links()[self.index][at::IDENTITY].store(0, Release);
    }
}

/// A checked copy of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// That of this end's connections.
    pub role: Role,
    pub path: Path,
    pub remote: Remote,
    pub lanes: u64,
    /// What it takes of the process's budget.
    pub memory: u64,
    device: Device,
}

impl Link {
    /// `None` for a free or nonsensical entry.
    pub(crate) fn decode(words: &[u64; LINK_WORDS]) -> Option<Self> {
        let path = Path::from_code((words[at::IDENTITY] >> 8) as u8)?;
        let address = u128::from(words[at::REMOTE + 1]) << 64 | u128::from(words[at::REMOTE]);
        Some(Self {
            role: Role::from_code(words[at::IDENTITY] as u8)?,
            path,
            remote: match path {
                Path::Tcp => return None,
                Path::Shm => Remote::Process(address as u32),
                Path::Rdma => Remote::Host(Ipv6Addr::from_bits(address).to_canonical()),
            },
            lanes: words[at::LANES],
            memory: words[at::MEMORY],
            device: array::from_fn(|word| words[at::DEVICE + word]),
        })
    }

    /// As [`crate::Connection::device`].
    pub fn device(&self) -> String {
        decode_device(self.device)
    }
}
