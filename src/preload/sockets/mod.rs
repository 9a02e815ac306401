//! Sockets, as the program sees them.
//!
//! The program's descriptor is always the real TCP socket. A busy connection gains a [`lane`]
//! beside it, and whatever a lane cannot serve retires the lane and makes the real call.
//!
//! Locks are taken in this order: the pool's free list, one connection, its family's cell, then
//! leaf locks. None is held while a thread sleeps on the program's behalf.

pub mod connection;
pub mod descriptors;
pub mod io;
pub mod lane;
pub mod process;
pub mod promotion;
pub mod rdma;
pub mod wait;
