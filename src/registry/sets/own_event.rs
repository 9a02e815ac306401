//! The data by which our entries in a program's set are told from its own.

use std::os::fd::RawFd;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnEvent {
    /// The doorbell of the connection with this index was rung.
    Doorbell(u32),
    /// The channel of a link fired. It is named by [`Self::of_link`].
    Link(u32),
    /// A member was activated, or has news.
    Kick,
    /// A relative has replaced a socket.
    Replaced,
}

impl OwnEvent {
    const MARK: u64 = 0xd15e_a5ed_7200_0000;
    const KICK: u64 = 0xff_ffff;
    const REPLACED: u64 = Self::KICK - 1;
    const LINK: u64 = 1 << 23;

    pub fn of_link(channel: RawFd) -> u32 {
        channel.cast_unsigned() % (1 << 22)
    }

    pub fn data(self) -> u64 {
        Self::MARK
            | match self {
                Self::Doorbell(index) => index.into(),
                Self::Link(name) => Self::LINK | u64::from(name),
                Self::Kick => Self::KICK,
                Self::Replaced => Self::REPLACED,
            }
    }

    #[inline]
    pub fn from_data(data: u64) -> Option<Self> {
        match data ^ Self::MARK {
            Self::KICK => Some(Self::Kick),
            Self::REPLACED => Some(Self::Replaced),
            index @ ..Self::LINK => Some(Self::Doorbell(index as u32)),
            name => (name < Self::REPLACED).then(|| Self::Link((name - Self::LINK) as u32)),
        }
    }
}
