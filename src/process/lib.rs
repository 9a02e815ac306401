//! The life of a process: its descriptors, fork, exec, descriptor passing and exit.
//!
//! Each function is the bookkeeping around one of the program's calls, and [`calls`] has their order.
#![forbid(unsafe_code)]

pub mod adoption;
pub mod calls;
pub mod connections;
pub mod descriptors;
pub mod exec;
pub mod exit;
pub mod fork;
pub mod hand_over;
pub mod options;
pub mod privileges;
pub mod relay;

use std::sync::Arc;

use rsrust_os::Os;
use rsrust_settings::Settings;
use rsrust_socket::Context;

/// All that we know of one process.
pub type Process<O> = rsrust_registry::Registry<O>;

/// For a program that has just started. A forked child [takes over](fork::adopt) instead.
pub fn start<O: Os>(settings: &'static Settings) -> Arc<Process<O>> {
    Process::new(Context::new(settings, None))
}
