//! `librsrust.so`: runs a program's TCP connections over shared memory or RDMA.
//!
//! This crate is the C ABI and the process's statics. The decisions are in the crates beneath it.

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("librsrust needs Linux with glibc on x86-64 or aarch64");

#[allow(unsafe_code)]
mod hooks;
mod logging;
mod sandbox;
#[allow(unsafe_code)]
mod state;
mod table;

#[global_allocator]
static HEAP: rsrust_os::linux::heap::Heap = rsrust_os::linux::heap::Heap;
