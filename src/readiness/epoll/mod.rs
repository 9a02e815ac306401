//! The program's epoll calls.

mod control;
mod order;
mod wait;

pub use self::control::{close, control, expose, forget_other, name_other};
pub use self::wait::{Request, wait};
pub use rsrust_registry::Control;
