//! What the operator has laid down for this process.

use std::path::Path;

pub trait Limits {
    /// `ulimit -v`, in bytes.
    fn address_space_limit() -> Option<u64>;
    /// `ulimit -f`, in bytes. It binds a memfd too.
    fn file_size_limit() -> Option<u64>;
    /// `ulimit -x`, which holds the live switch.
    fn lock_limit() -> u64;
    fn exists(path: &Path) -> bool;
    /// Whether a cgroup allows it less CPU time than its cores could give.
    fn has_cpu_quota() -> bool;
}
