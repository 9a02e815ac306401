//! The word that says who may use a shared socket, and how.
//!
//! A process counts itself as a *user* for each of its steps, and for the whole of a real call. Only
//! a sole user can publish a lane. Every coming and going changes the word, so one atomic addition
//! tells a process whether any relative has been there since its last step.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    NoLane,
    /// In shared memory, with an owner.
    Open,
    /// In shared memory. Any holder may read what is left.
    Closed,
    /// On RDMA. Only its owner can use it.
    Private,
}

/// From the lowest bit: the kind (2), two flags, the generation (20), the users (12), and the visits.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Ownership(pub u64);

impl Ownership {
    const KIND: u64 = 3;
    const WANTED: u64 = 4;
    const STORED: u64 = 8;
    const GENERATION: u64 = 1 << 4;
    pub(super) const USER: u64 = 1 << 24;
    pub(super) const VISIT: u64 = 1 << 36;

    #[inline(always)]
    pub fn kind(self) -> Kind {
        [Kind::NoLane, Kind::Open, Kind::Closed, Kind::Private][(self.0 & Self::KIND) as usize]
    }

    /// Changes with each new lane.
    pub fn generation(self) -> u32 {
        (self.0 % Self::USER / Self::GENERATION) as u32
    }

    #[inline(always)]
    pub fn users(self) -> u64 {
        self.0 % Self::VISIT / Self::USER
    }

    /// A relative waits for a private lane.
    pub fn is_wanted(self) -> bool {
        self.0 & Self::WANTED != 0
    }

    /// The lane's file is in the group's store.
    pub fn is_stored(self) -> bool {
        self.0 & Self::STORED != 0
    }

    #[must_use]
    pub fn wanted(self) -> Self {
        if self.kind() == Kind::Private { Self(self.0 | Self::WANTED) } else { self }
    }

    #[must_use]
    pub fn closed(self) -> Self {
        if self.kind() == Kind::Open {
            Self(self.0 & !Self::KIND | Kind::Closed as u64)
        } else {
            self
        }
    }

    #[must_use]
    pub fn without_lane(self) -> Self {
        Self(self.0 & !(Self::GENERATION - 1))
    }

    #[must_use]
    pub fn with_new_lane(self, kind: Kind, is_stored: bool) -> Self {
        let generation = self.without_lane().0.wrapping_add(Self::GENERATION) % Self::USER;
        let flags = kind as u64 | if is_stored { Self::STORED } else { 0 };
        Self(self.0 & !(Self::USER - 1) | generation | flags)
    }
}
