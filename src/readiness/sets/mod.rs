//! What we keep beside epoll sets. The program's registrations stay in the kernel.
//!
//! A set lists its *active* members: those whose lanes we must look at ourselves. Every other member
//! is *parked*, and has arranged for the kernel to report it. So a wait costs in proportion to the
//! busy sockets.

mod events;
mod member;
mod members;
mod set;

pub use self::member::Membership;
pub use self::members::{MemberSnapshot, Members};
pub use self::set::{OwnEvent, Owner, Round, Set, SocketIds, Waker};
