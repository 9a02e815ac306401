//! epoll. The program's registrations stay in the kernel's set.
//!
//! Beside each set we keep its *hot* members: those whose lanes we must look at ourselves. Every
//! other member is *cold*, and has arranged for the kernel to report it. So a wait costs in
//! proportion to the active sockets.

mod control;
mod deferral;
mod events;
mod heat;
mod member;
mod set;
mod wait;

pub use self::control::control;
pub use self::member::Membership;
pub use self::set::Set;
pub use self::wait::wait;

/// Marks the events of our own entries in the program's sets. The low bits hold the index of a
/// connection whose completion channel fired, or all ones for a kick.
const OURS: u64 = 0xd15e_a5ed_7200_0000;
const INDEX: u64 = 0xff_ffff;
