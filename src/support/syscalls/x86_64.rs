//! The older forms that x86-64 has, and that are used where they exist.

pub const CALLS: &[crate::Call] = calls! {
    Load: SYS_open SYS_readlink SYS_stat SYS_poll;
    Lane: SYS_epoll_wait;
};

/// AUDIT_ARCH_X86_64.
pub const AUDIT: u32 = 0xc000_003e;
