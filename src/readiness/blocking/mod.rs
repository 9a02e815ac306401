//! The program's sends and receives, which wait as TCP's would.

mod call;
mod held;
mod pacing;
mod recv;
mod send;
mod sendfile;
pub mod splice;
pub mod young;

pub use self::call::{UNKNOWN, batch};
pub use self::held::before_close;
pub use self::pacing::greet;
pub use self::recv::recv;
pub use self::send::send;
pub use self::sendfile::sendfile;
