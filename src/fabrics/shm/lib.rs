//! Lanes in shared memory: the mapping, and how two processes on one host come to share it.

#[allow(unsafe_code)]
mod mapping;
mod owner;
pub mod parcel;
pub mod rendezvous;
#[allow(unsafe_code)]
mod sys;

pub use mapping::{MAX_RING, MIN_RING, Mapping, Ring};
pub use owner::owner_of_peer;

use rsrust_status::{Failure, Step};
use rustix::io::Errno;

fn failed(step: Step) -> impl Fn(Errno) -> Failure {
    move |errno| Failure::new(step, errno.raw_os_error())
}
