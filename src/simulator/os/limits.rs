//! What the operator has laid down: here only the live switch, and a CPU quota for some processes.

use std::path::Path;

use rsrust_os::Limits;

use super::Sim;
use crate::machine::{self, syscall};

impl Limits for Sim {
    fn address_space_limit() -> Option<u64> {
        None
    }

    fn file_size_limit() -> Option<u64> {
        None
    }

    fn lock_limit() -> u64 {
        syscall(format_args!("getrlimit"), |kernel, process| kernel.process(process).lock_limit)
    }

    fn exists(_: &Path) -> bool {
        false
    }

    fn has_cpu_quota() -> bool {
        machine::current_process() % 5 == 4
    }
}
