//! Any user of a host can bind or dial a lane's address. So each end first proves that it knows what
//! was in the TCP client's SYN, and the shared key if there is one.

mod handshake;
mod password;
mod seed;
mod transcript;

pub use handshake::{Handshake, Rejected};
pub use password::Password;
pub use transcript::{Tokens, Transcript};
