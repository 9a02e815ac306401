//! What forked relatives share. It is atomic words alone, so nobody ever waits for another's lock,
//! and none is an index, a length or a pointer, so a relative can spoil only the connection itself.

mod fd_store;
mod group;
mod ownership;
mod reads;
mod shared;

pub use self::group::{ForkGroup, NewGroup, persist};
pub use self::ownership::{Kind, Ownership};
pub use self::reads::{Progress, Reads, TcpWord};
pub use self::shared::{Shared, Word};
