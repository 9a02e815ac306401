//! Other processes, and what a forked child takes over from its parent.

use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::path::Path;

use super::memory::SharedMemory;
use crate::Result;
use crate::time::Nanos;

/// A relay's two sockets, and the bytes that tell it what to do with them.
#[derive(Clone, Copy)]
pub struct RelayJob<'a> {
    pub sockets: [RawFd; 2],
    pub orders: &'a [u8],
}

pub trait Processes: SharedMemory {
    /// Proof that the caller is a new child of fork, which will never use or drop its parent's
    /// objects again, and takes over each at most once.
    type Forked;
    /// The sockets that all processes held when they were last looked at.
    type Census: Default + Send;

    fn process_id() -> i32;
    /// Whether the process is gone, or only waits to be reaped.
    fn has_ended(id: i32) -> bool;
    /// The id most recently given to a process.
    fn latest_process() -> Option<i32>;
    /// Whether a process whose id is `chosen` holds, or for all we can tell may hold, this socket.
    fn any_may_hold(inode: u64, chosen: &dyn Fn(i32) -> bool) -> bool;
    /// Whether we have this socket under so many `numbers`, and for sure no other process has it
    /// that is not known. A `census` that was taken `since` then may say so; any other is replaced.
    fn is_sole_holder(
        fd: RawFd,
        numbers: RangeInclusive<usize>,
        is_known: &dyn Fn(i32) -> bool,
        census: (&mut Self::Census, Nanos),
    ) -> bool;

    /// No process will find itself the [sole holder](Self::is_sole_holder) of this socket again.
    fn note_many_holders(_fd: RawFd) {}

    /// Signs or leaves the roll of processes that share this descriptor. Death, exec and closing the
    /// descriptor leave it too, and a child is not on it.
    fn set_enrolled(roll: RawFd, enrolled: bool);
    fn is_enrolled(roll: RawFd, id: i32) -> bool;
    /// Says on the roll that this process has begun an exec or its exit. The kernel takes that back
    /// once either has happened.
    fn set_leaving(roll: RawFd, leaving: bool);
    fn is_another_leaving(roll: RawFd) -> bool;

    /// Runs `main` in a process that is no child of the caller's and holds
    /// none of its other descriptors.
    fn start_relay(job: RelayJob<'_>, main: fn(RelayJob<'_>)) -> Result<()>;

    fn inherit_hidden(proof: &Self::Forked, parents: &Self::Hidden) -> Self::Hidden;
    fn inherit_mapping(proof: &Self::Forked, parents: &Self::Mapping) -> Self::Mapping;
    fn inherit_words(proof: &Self::Forked, parents: &Self::Words) -> Self::Words;
    /// Closes every other descriptor of ours, those of the RDMA libraries too.
    fn close_uninherited(proof: &Self::Forked);

    /// One line on standard error, for what the user must hear even without a log.
    fn complain(message: std::fmt::Arguments<'_>);
    fn append_to(path: &Path, line: &str);
}
