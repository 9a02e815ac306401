//! The data by which our entries in a program's set are told from its own.

use std::os::fd::RawFd;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnEvent {
    /// A channel fired. It is named by [`Self::name_of`].
    Channel(u32),
    /// A member was activated, or has news.
    Kick,
    /// A relative has replaced a socket.
    Replaced,
}

impl OwnEvent {
    const MARK: u64 = 0xd15e_a5ed_7200_0000;
    const KICK: u64 = 0xff_ffff;
    const REPLACED: u64 = Self::KICK - 1;

    pub fn name_of(channel: RawFd) -> u32 {
        channel.cast_unsigned() % (1 << 23)
    }

    pub fn data(self) -> u64 {
        Self::MARK
            | match self {
                Self::Channel(name) => name.into(),
                Self::Kick => Self::KICK,
                Self::Replaced => Self::REPLACED,
            }
    }

    #[inline]
    pub fn from_data(data: u64) -> Option<Self> {
        match data ^ Self::MARK {
            Self::KICK => Some(Self::Kick),
            Self::REPLACED => Some(Self::Replaced),
            name => (name < Self::REPLACED).then_some(Self::Channel(name as u32)),
        }
    }
}
