//! Keeps descriptors where every member of a fork group can get them: in flight on a socket pair.
//!
//! The queue is turned by copying its head to its tail, and only then dropping the head. So a
//! relative that is killed or stopped at any point leaves at worst a duplicate.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Errno, Os, Queue, Result};

/// Well within the socket's buffer, so that there is always room for a copy.
const MOST: usize = 200;

pub struct FdStore<O: Os> {
    inlet: O::Hidden,
    outlet: O::Hidden,
}

impl<O: Os> FdStore<O> {
    pub fn new() -> Result<Self> {
        let [inlet, outlet] = O::socket_pair()?;
        Ok(Self { inlet, outlet })
    }

    pub fn inherit(&self, proof: &O::Forked) -> Self {
        let [inlet, outlet] = [&self.inlet, &self.outlet].map(|fd| O::inherit_hidden(proof, fd));
        Self { inlet, outlet }
    }

    /// A descriptor that all members, and no other process, share.
    pub fn shared_fd(&self) -> RawFd {
        self.inlet.as_raw_fd()
    }

    pub fn put(&self, label: u64, content: RawFd) -> Result<()> {
        if self.len() >= MOST {
            return Err(Errno::NOBUFS);
        }
        O::send_descriptor(self.inlet.as_raw_fd(), label, content)
    }

    /// Fails with EAGAIN if the file is not seen, as it may not be while a relative turns the queue
    /// too. [`Self::remove`] can miss one as well, and so leave an older file under the same label.
    pub fn find(&self, wanted: u64, inode: u64) -> Result<O::Transient> {
        for _ in 0..self.len() {
            let (label, content) = self.peek()?;
            if label == wanted && O::inode(content.as_raw_fd()) == Ok(inode) {
                return Ok(content);
            }
            self.turn(label, &content)?;
        }
        Err(Errno::AGAIN)
    }

    pub fn remove(&self, unwanted: u64) {
        for _ in 0..self.len() {
            let Ok((label, content)) = self.peek() else { return };
            let moved =
                if label == unwanted { self.pop(label) } else { self.turn(label, &content) };
            if moved.is_err() {
                return;
            }
        }
    }

    fn len(&self) -> usize {
        O::queued(self.outlet.as_raw_fd(), Queue::Unread).unwrap_or(0) / size_of::<u64>()
    }

    fn peek(&self) -> Result<(u64, O::Transient)> {
        O::receive_descriptor(self.outlet.as_raw_fd(), true)
    }

    fn turn(&self, label: u64, content: &O::Transient) -> Result<()> {
        O::send_descriptor(self.inlet.as_raw_fd(), label, content.as_raw_fd())?;
        self.pop(label)
    }

    /// Drops the head, unless a relative has turned the queue since that had `label`.
    fn pop(&self, label: u64) -> Result<()> {
        let (head, content) = O::receive_descriptor(self.outlet.as_raw_fd(), false)?;
        if head == label {
            return Ok(());
        }
        O::send_descriptor(self.inlet.as_raw_fd(), head, content.as_raw_fd())
    }
}
