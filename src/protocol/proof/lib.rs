//! Any user of a host can bind or dial a lane's address. So each end first proves that it knows the
//! TCP client's initial sequence number, and the shared key if there is one.

mod handshake;
mod seed;
mod transcript;

pub use handshake::{Handshake, Rejected};
pub use transcript::{Tokens, Transcript};
