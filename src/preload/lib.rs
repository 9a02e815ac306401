//! `librsrust.so`: runs a program's TCP connections over shared memory or RDMA.
//!
//! - [`hooks`]: the C ABI. Arguments, errno and re-entry.
//! - [`sockets`]: descriptors, promotion, readiness, fork and exec.
//! - [`runtime`]: settings, log, status and the locks that fork must respect.
//! - [`sys`]: wrappers of libc and the kernel.

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64")))]
compile_error!("librsrust needs Linux with glibc on x86-64");

#[allow(unsafe_code)]
mod hooks;
mod runtime;
mod sockets;
#[allow(unsafe_code)]
mod sys;
