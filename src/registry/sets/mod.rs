//! What we keep beside epoll sets. The program's registrations stay in the kernel.
//!
//! A set lists its *active* members: those whose lanes we must look at ourselves. Every other member
//! is *parked*, and has arranged for the kernel to report it. So a wait costs in proportion to the
//! busy sockets.

mod events;
mod member;
mod members;
mod membership;
mod own_event;
mod set;

pub(crate) use self::member::PLAIN;
pub use self::members::{Control, MemberSnapshot, Members};
pub use self::membership::Membership;
pub use self::own_event::OwnEvent;
pub use self::set::{Owner, Round, Set, SocketIds, Waker};
