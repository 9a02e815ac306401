//! Lanes in shared memory: the mapping, and how two processes on one host come to share it.

mod atomics;
pub mod doorbell;
pub mod fd_passing;
pub mod folder;
#[allow(unsafe_code)]
mod mapping;
mod owner;
#[allow(unsafe_code)]
mod pipe;
#[allow(unsafe_code)]
mod prefetch;
pub mod rendezvous;
mod route;
#[allow(unsafe_code)]
mod sys;

pub use mapping::{Area, MAX_RING, MEMFD_NAME, MIN_RING, Mapping};
pub use owner::{has_peer_closed, owner_of_peer};
pub use pipe::take_from_pipe;
pub use route::{Egress, claim_all_addresses, egress, is_behind_virtual_link};

use rsrust_status::{Failure, Reason, Step};
use rustix::io::Errno;

fn failed(step: Step) -> impl Fn(Errno) -> Failure {
    move |errno| {
        let failure = Failure::new(step, errno.raw_os_error());
        match errno {
            Errno::MFILE | Errno::NFILE => failure.because(Reason::Descriptors),
            _ => failure,
        }
    }
}
