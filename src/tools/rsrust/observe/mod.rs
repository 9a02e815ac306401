//! Reports on running processes, read from their status boards.

mod files;
mod lanes;
mod links;
mod metrics;
pub mod namespace;
mod processes;
mod sockets;
mod ss;
mod top;
pub mod tree;

pub use files::MemFile;
pub use lanes::SharedLanes;
pub use metrics::metrics;
pub use processes::{Process, has_library, name_of, read_service, status_of, unit_of};
pub use sockets::SocketTables;
pub use ss::ss;
pub use top::top;
