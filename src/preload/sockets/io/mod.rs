//! The program's sends and receives.

mod call;
pub mod recv;
pub mod send;
pub mod splice;

pub use self::call::Call;
use crate::sys::Result;

/// The program's own call, with its own arguments.
pub type Real<'a> = &'a dyn Fn() -> Result<usize>;

/// A call on TCP moves no more than this while a lane may come, so that it can start mid-call.
const TCP_PIECE: usize = 256 << 10;
