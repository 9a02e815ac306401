//! The one word through which a shared-memory sender commits and its receiver sets terms.
//!
//! Because the tail and the terms share a word, a commit and a change of terms are ordered:
//! either the receiver sees the record, or the sender sees the new terms.

/// A ring's tail, with the receiver's terms in the low bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate(pub u64);

impl Gate {
    /// The receiver merges the ring into its stream. Until then the sender uses TCP.
    pub const ADMIT: u64 = 1;
    /// The receiver may be waiting in the kernel, so each record's last byte must go over TCP.
    pub const WAKE_BYTE: u64 = 2;
    /// No record will be committed again. Either side may set this.
    pub const CLOSED: u64 = 4;
    /// With [`Self::WAKE_BYTE`]: the doorbell will do instead. A sender that rings it clears both.
    pub const DOORBELL: u64 = 8;
    const TERMS: u64 = 15;

    pub fn tail(self) -> u64 {
        self.0 & !Self::TERMS
    }

    #[must_use]
    pub fn with_tail(self, tail: u64) -> Self {
        Self(tail | self.0 & Self::TERMS)
    }

    pub fn admits(self) -> bool {
        self.0 & (Self::ADMIT | Self::CLOSED) == Self::ADMIT
    }

    pub fn wants_wake_byte(self) -> bool {
        self.0 & Self::WAKE_BYTE != 0
    }

    pub fn takes_doorbell(self) -> bool {
        self.0 & (Self::WAKE_BYTE | Self::DOORBELL) == Self::WAKE_BYTE | Self::DOORBELL
    }

    #[must_use]
    pub fn without_bells(self) -> Self {
        Self(self.0 & !(Self::WAKE_BYTE | Self::DOORBELL))
    }

    pub fn is_closed(self) -> bool {
        self.0 & Self::CLOSED != 0
    }
}
