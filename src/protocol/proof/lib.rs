//! Any user of a host can bind or dial a lane's address. So before a lane carries payload, each end
//! proves that it holds the shared key or, with no key, that it saw how the TCP connection opened.

mod handshake;
mod opening;
mod seed;
mod transcript;

pub use handshake::{Handshake, Rejected};
pub use opening::{Direction, Opening};
pub use transcript::Transcript;
