//! The program's sends and receives, which wait as TCP's would.

mod call;
mod pacing;
mod recv;
mod send;
pub mod splice;
mod young;

pub use self::call::UNKNOWN;
pub use self::pacing::greet;
pub use self::recv::recv;
pub use self::send::send;
