//! aarch64 has only the common calls.

pub const CALLS: &[crate::Call] = calls! {};
