//! The trait [`Os`], in parts. No function takes `self`: each acts for the calling thread.

mod clock;
mod descriptors;
mod doorbells;
mod files;
mod headers;
mod limits;
mod memory;
mod processes;
mod rendezvous;
mod routes;
mod tcp;
mod threads;
mod verbs;
mod waits;

pub use clock::Clock;
pub use descriptors::Descriptors;
pub use doorbells::{DOORBELL_EVENTS, Doorbells};
pub use files::Files;
pub use headers::Headers;
pub use limits::Limits;
pub use memory::{Area, Mapping, SharedMemory, Words};
pub use processes::{Processes, RelayJob};
pub use rendezvous::{Caller, Exposed, Offer, Peer, Place, Rendezvous};
pub use routes::{Egress, Routes};
pub use tcp::{Counts, Queue, Tcp};
pub use threads::{Mutex, MutexGuard, Threads};
pub use verbs::{CmEvent, ConnectionManager, Stream, Verbs};
pub use waits::{Mask, Waits};

pub trait Os:
    Clock
    + Threads
    + Descriptors
    + Doorbells
    + Files
    + Tcp
    + Headers
    + Limits
    + Waits
    + SharedMemory
    + Processes
    + Rendezvous
    + Routes
    + Verbs
    + Sized
    + 'static
{
}
