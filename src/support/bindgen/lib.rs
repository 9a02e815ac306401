//! The build script of rdma-sys asks for bindgen 0.59, which panics on libclang 19. The root
//! manifest patches this crate in, and the script gets a current bindgen under the old number.

pub use current::*;
