//! I/O that will not pass the hooks. Each socket goes back to the kernel before it can happen.

pub mod aio;
pub mod direct;
mod liburing;
pub mod rings;
mod rpc;
