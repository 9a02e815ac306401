//! Each reason for staying on TCP is provoked, and `--summary` must name it, say what it means and
//! say what to do. Those of sandboxes and containers are in `services.rs` and `containers/`.

mod chat;
mod rdma;
mod shm;
