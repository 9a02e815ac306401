//! How the program's threads reach the service thread, which runs only while there is RDMA work.

mod command;
mod mailbox;
mod timetable;

pub(crate) use self::command::is_not_on_rdma;
pub use self::command::{Arrivals, Command, Ends, Order, Reply, Request, SocketId, Traffic};
pub use self::mailbox::Mailbox;
pub(crate) use self::timetable::Timetable;
