//! Reports on running processes, read from their status boards.

mod links;
mod metrics;
pub mod namespace;
mod processes;
mod sockets;
mod ss;
mod top;

pub use metrics::metrics;
pub use processes::{BoardFile, status_of, survey};
pub use ss::ss;
pub use top::top;
