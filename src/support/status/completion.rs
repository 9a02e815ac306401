//! What an adapter said of a work request that failed.

use std::fmt;

/// `enum ibv_wc_status`, from 1.
const NAMES: [&str; 21] = [
    "LOC_LEN_ERR",
    "LOC_QP_OP_ERR",
    "LOC_EEC_OP_ERR",
    "LOC_PROT_ERR",
    "WR_FLUSH_ERR",
    "MW_BIND_ERR",
    "BAD_RESP_ERR",
    "LOC_ACCESS_ERR",
    "REM_INV_REQ_ERR",
    "REM_ACCESS_ERR",
    "REM_OP_ERR",
    "RETRY_EXC_ERR",
    "RNR_RETRY_EXC_ERR",
    "LOC_RDD_VIOL_ERR",
    "REM_INV_RD_REQ_ERR",
    "REM_ABORT_ERR",
    "INV_EECN_ERR",
    "INV_EEC_STATE_ERR",
    "FATAL_ERR",
    "RESP_TIMEOUT_ERR",
    "GENERAL_ERR",
];

/// The status, and above it the low 24 bits of the vendor's own code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CompletionStatus(pub(crate) u32);

impl CompletionStatus {
    pub const NONE: Self = Self(0);

    pub fn new(status: u32, vendor_error: u32) -> Self {
        Self(vendor_error << 8 | status & 0xff)
    }
}

impl fmt::Display for CompletionStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (status, vendor_error) = (self.0 as u8, self.0 >> 8);
        match usize::from(status).checked_sub(1).and_then(|index| NAMES.get(index)) {
            Some(name) => write!(f, "IBV_WC_{name}, vendor_err {vendor_error:#x}"),
            None => write!(f, "status {status}, vendor_err {vendor_error:#x}"),
        }
    }
}
