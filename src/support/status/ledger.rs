//! Which reasons a connection's TCP bytes are charged to.
//!
//! The data path only counts bytes. They are charged when the reason or the path changes.

use crate::Reason;

/// The bytes charged so far, then one word for each reason: `bytes << 8 | code`.
pub(crate) const LEDGER_WORDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ledger(pub [u64; LEDGER_WORDS]);

impl Ledger {
    /// Charges to `reason` whatever of the connection's `tcp_bytes` is not charged yet. Once every
    /// entry is taken, the smallest gives way, so the sum stays right.
    pub fn charge(&mut self, reason: Reason, tcp_bytes: u64) {
        let [charged, entries @ ..] = &mut self.0;
        let fresh = tcp_bytes.saturating_sub(*charged);
        if fresh == 0 {
            return;
        }
        *charged = tcp_bytes;
        let preference =
            |entry: &&mut u64| (**entry as u8 != reason as u8 || **entry == 0, **entry);
        if let Some(entry) = entries.iter_mut().min_by_key(preference) {
            *entry = (*entry >> 8).saturating_add(fresh) << 8 | reason as u64;
        }
    }

    pub fn entries(self) -> impl Iterator<Item = (Reason, u64)> {
        let entries = self.0.into_iter().skip(1).filter(|entry| entry >> 8 > 0);
        entries.filter_map(|entry| Some((Reason::from_code(entry as u8)?, entry >> 8)))
    }
}
