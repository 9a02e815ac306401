//! Keeps descriptors where every member of a fork group can get them: in flight on a socket pair.
//!
//! The queue is turned by copying its head to its tail, and only then dropping the head. So a
//! relative that is killed or stopped at any point leaves at worst a duplicate.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Cells, Errno, Os, Result};

/// Well within the socket's buffer, so that there is always room for a copy.
const MOST: u32 = 200;

pub struct FdStore<O: Os> {
    inlet: O::Hidden,
    outlet: O::Hidden,
    /// No less than the queue's length.
    length: O::Cells<u32>,
}

impl<O: Os> FdStore<O> {
    pub fn new() -> Result<Self> {
        let [inlet, outlet] = O::socket_pair()?;
        Ok(Self { inlet, outlet, length: O::create_cells(1, 0)? })
    }

    pub fn inherit(&self, proof: &O::Forked) -> Self {
        let [inlet, outlet] = [&self.inlet, &self.outlet].map(|fd| O::inherit_hidden(proof, fd));
        Self { inlet, outlet, length: O::inherit_cells(proof, &self.length) }
    }

    /// A descriptor that all members, and no other process, share.
    pub fn shared_fd(&self) -> RawFd {
        self.inlet.as_raw_fd()
    }

    pub fn put(&self, label: u64, content: RawFd) -> Result<()> {
        self.locked(|length| {
            (*length < MOST).then_some(()).ok_or(Errno::NOBUFS)?;
            O::send_descriptor(self.inlet.as_raw_fd(), label, content).inspect(|()| *length += 1)
        })
    }

    pub fn find(&self, wanted: u64) -> Option<O::Transient> {
        self.locked(|length| {
            for _ in 0..*length {
                let (label, content) = O::receive_descriptor(self.outlet.as_raw_fd(), true).ok()?;
                if label == wanted {
                    return Some(content);
                }
                self.turn(label, Some(&content)).ok()?;
            }
            None
        })
    }

    pub fn remove(&self, unwanted: u64) {
        self.locked(|length| {
            for _ in 0..*length {
                let (label, content) = match O::receive_descriptor(self.outlet.as_raw_fd(), true) {
                    Err(Errno::AGAIN) => return *length = 0,
                    Err(_) => return,
                    Ok(head) => head,
                };
                let keep = label != unwanted;
                if self.turn(label, keep.then_some(&content)).is_err() {
                    return;
                }
                *length -= u32::from(!keep);
            }
        })
    }

    /// Drops the head, which has `label`, after putting `copy` at the tail.
    fn turn(&self, label: u64, copy: Option<&O::Transient>) -> Result<()> {
        let send = |label, content: &O::Transient| {
            O::send_descriptor(self.inlet.as_raw_fd(), label, content.as_raw_fd())
        };
        copy.map_or(Ok(()), |content| send(label, content))?;
        match O::receive_descriptor(self.outlet.as_raw_fd(), false) {
            // We were stopped, and others have turned the queue since.
            Ok((other, content)) if other != label => send(other, &content),
            _ => Ok(()),
        }
    }

    fn locked<T>(&self, work: impl FnOnce(&mut u32) -> T) -> T {
        let mut length = 0;
        let (ticket, interruption) = self.length.lock(0, &mut length);
        length += u32::from(interruption.is_some());
        let result = work(&mut length);
        self.length.unlock(0, ticket, &length);
        result
    }
}
