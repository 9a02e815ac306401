//! Reports on running processes, read from their status boards.

mod metrics;
mod processes;
mod sockets;
mod ss;
mod top;

pub use metrics::metrics;
pub use processes::BoardFile;
pub use ss::ss;
pub use top::top;
