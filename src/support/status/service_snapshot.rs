//! The reader's side of a service's file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::layout::PATHS;
use crate::service::{
    CONNECTIONS, FIRST_LINE, NEVER_BUSY, NEVER_BUSY_BYTES, REASON_BYTES, REASONS, RECEIVED, SENT,
    STEP, STRIPES, TEXT_BYTES, WORDS, in_stripe,
};
use crate::snapshot::{is_sealed, words};
use crate::{Path, ReadError, Reason, Snapshot, Totals, Traffic};

/// Nothing in it is trusted.
#[derive(Clone, Debug)]
pub struct ServiceSnapshot {
    pub settings: String,
    /// The closed connections, and the bytes of the open ones too. No figure ever falls.
    pub totals: Totals,
}

impl ServiceSnapshot {
    pub fn read(file: &File) -> Result<Self, ReadError> {
        let mut bytes = vec![0; 8 * WORDS];
        is_sealed(file).then_some(()).ok_or(ReadError::NotABoard)?;
        file.read_exact_at(&mut bytes, 0)?;
        let text = String::from_utf8_lossy(&bytes[..TEXT_BYTES]);
        let settings = text.strip_prefix(FIRST_LINE).ok_or(ReadError::NotABoard)?;
        let all: [u64; WORDS] = words(&bytes);
        let sum = |word| {
            (0..STRIPES).map(|stripe| all[in_stripe(stripe, word)]).fold(0, u64::saturating_add)
        };

        let mut totals = Totals::default();
        for path in 0..PATHS {
            totals.connections[path] = all[CONNECTIONS + path];
            totals.traffic[path] =
                Traffic { sent: sum(SENT + path), received: sum(RECEIVED + path) };
        }
        let reasons = Reason::ALL.len();
        totals.reasons[..reasons].copy_from_slice(&all[REASONS..][..reasons]);
        totals.tcp_bytes[..reasons].copy_from_slice(&all[REASON_BYTES..][..reasons]);
        let mut never_busy = Totals::default();
        never_busy.connections[Path::Tcp as usize] = sum(NEVER_BUSY);
        never_busy.reasons[Reason::NotBusy as usize] = sum(NEVER_BUSY);
        never_busy.tcp_bytes[Reason::NotBusy as usize] = sum(NEVER_BUSY_BYTES);
        totals.add(&never_busy);
        Ok(Self { settings: settings.trim_end_matches('\0').into(), totals })
    }
}

impl Totals {
    /// Adds what a living process knows and its service does not yet: its open connections, its
    /// failures and its times.
    pub fn add_beside_service(&mut self, board: &Snapshot) {
        let mut more = Self::default();
        (more.failures, more.time) = (board.closed.failures, board.closed.time);
        board.open.iter().for_each(|connection| more.add_connection(connection));
        for &path in Path::ALL {
            let open = board.open.iter().map(|connection| connection.traffic(path));
            more.traffic[path as usize] = open.fold(Traffic::default(), |sum, it| Traffic {
                sent: sum.sent + it.sent % STEP,
                received: sum.received + it.received % STEP,
            });
        }
        self.add(&more);
    }
}
