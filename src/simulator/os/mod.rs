//! [`rsrust_os::Os`] on the model. Every function takes a step, so anything may happen between two.

mod descriptors;
mod files;
mod headers;
mod limits;
mod manager;
mod processes;
mod rendezvous;
mod rings;
mod routes;
mod stream;
mod tcp;
mod threads;
mod waits;
mod words;

pub use self::descriptors::{Owned, forget_descriptors};
pub use self::files::append;
pub use self::processes::Forked;
pub use self::waits::block;

pub struct Sim;

impl rsrust_os::Os for Sim {}
