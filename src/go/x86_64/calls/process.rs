//! What is known of the patched process.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use super::reexec::Relauncher;
use super::tls::Libc;
use crate::Hooks;

static PROCESS: OnceLock<Process> = OnceLock::new();

pub struct Process {
    pub hooks: Hooks,
    pub libc: Libc,
    pub has_static_libc: bool,
    /// Only a static program has one.
    pub relauncher: Option<Relauncher>,
    /// The program has installed a seccomp filter.
    pub confined: AtomicBool,
}

impl Process {
    pub fn publish(self) {
        let _ = PROCESS.set(self);
    }

    #[inline]
    pub fn get() -> Option<&'static Self> {
        PROCESS.get()
    }
}
