//! aarch64 has only the common calls.

pub const CALLS: &[crate::Call] = calls! {};

/// AUDIT_ARCH_AARCH64.
pub const AUDIT: u32 = 0xc000_00b7;
