//! Finds a record that the peer may put on TCP, and drops what is not the program's: a nonce, or after
//! an RDMA stream has stopped inside a segment, the bytes that have arrived already.

use std::os::fd::RawFd;

use rsrust_lane::Corrupt;
use rsrust_lane::resume::{self, Expected, Found, HEADER, Token};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Errno, Os};

use crate::timers::HEADER_PATIENCE;

/// Up to this many bytes may begin like a header by chance. They are the program's own if no more
/// follow soon.
const CHANCE_MATCH: usize = 3;

/// Plain data, so that a relative or a relay can take the search over.
#[derive(Clone, Copy)]
pub struct AwaitedResume {
    token: Token,
    expected: Expected,
    stage: Stage,
    nonce: Option<u64>,
}

#[derive(Clone, Copy)]
enum Stage {
    Looking { partial_since: Option<Nanos> },
    Discarding(u64),
    Done,
}

impl AwaitedResume {
    pub const ENCODED: usize = 32;

    /// In place of the payload received, when a nonce is expected.
    const NONCE: u64 = u64::MAX;

    pub(crate) fn new(token: Token, expected: Expected) -> Self {
        Self { token, expected, stage: Stage::Looking { partial_since: None }, nonce: None }
    }

    pub(crate) fn for_nonce(token: Token) -> Self {
        Self::new(token, Expected::Nonce)
    }

    /// For a record that a relative has found.
    pub(crate) fn discarding(left: u64) -> Self {
        Self { stage: Stage::Discarding(left), ..Self::for_nonce(Token::default()) }
    }

    pub(crate) fn token(&self) -> Token {
        self.token
    }

    pub(crate) fn is_for_nonce(&self) -> bool {
        self.expected == Expected::Nonce
    }

    /// The one that has been found.
    pub(crate) fn nonce(&self) -> Option<u64> {
        self.nonce
    }

    /// How many bytes a peek must skip, where TCP's next are `bytes`. `None` if it cannot tell yet.
    pub(crate) fn skip_in(&self, bytes: &[u8]) -> Option<u64> {
        match resume::examine(bytes, &self.token, self.expected).ok()? {
            Found::Plain => Some(0),
            Found::Partial => None,
            Found::Record { discard } => Some(discard),
            Found::Nonce(_) => Some(HEADER as u64),
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    /// Whether the record has begun to arrive, so that the rest is certain to follow.
    pub fn is_under_way(&self) -> bool {
        self.left_to_drop().is_some()
    }

    pub(crate) fn left_to_drop(&self) -> Option<u64> {
        if let Stage::Discarding(left) = self.stage { Some(left) } else { None }
    }

    /// Goes on with the search, once the socket has been read up to the record's place. Adds the
    /// bytes that it drops to `read`. The inner error is the kernel's, and ends the search.
    pub fn advance<O: Os>(
        &mut self,
        fd: RawFd,
        read: &mut u64,
    ) -> Result<rsrust_os::Result<()>, Corrupt> {
        match self.find::<O>(fd)? {
            Ok(1..) => self.discard::<O>(fd, read),
            found => Ok(found.map(drop)),
        }
    }

    /// The first half of [`Self::advance`], which takes nothing. Returns how many bytes are to be
    /// dropped, or 0 if that is none or not known yet.
    pub(crate) fn find<O: Os>(&mut self, fd: RawFd) -> Result<rsrust_os::Result<u64>, Corrupt> {
        if let Stage::Looking { partial_since } = self.stage {
            match self.look::<O>(fd, partial_since)? {
                Ok(stage) => self.stage = stage,
                Err(errno) => return Ok(self.fail(errno).map(|()| 0)),
            }
        }
        Ok(Ok(self.left_to_drop().unwrap_or(0)))
    }

    /// The second half, which asks the kernel once.
    pub(crate) fn discard<O: Os>(
        &mut self,
        fd: RawFd,
        read: &mut u64,
    ) -> Result<rsrust_os::Result<()>, Corrupt> {
        let Stage::Discarding(left) = self.stage else { return Ok(Ok(())) };
        let most = left.min(i32::MAX as u64) as usize;
        let dropped = match O::take(fd, &mut Buffers::counting(most), usize::MAX) {
            Ok(0) => return Err(Corrupt),
            Ok(dropped) => dropped as u64,
            Err(errno) => return Ok(self.fail(errno)),
        };
        *read += dropped;
        self.stage = if dropped == left { Stage::Done } else { Stage::Discarding(left - dropped) };
        Ok(Ok(()))
    }

    fn fail(&mut self, errno: Errno) -> rsrust_os::Result<()> {
        if errno == Errno::AGAIN {
            return Ok(());
        }
        self.stage = Stage::Done;
        Err(errno)
    }

    fn look<O: Os>(
        &mut self,
        fd: RawFd,
        partial_since: Option<Nanos>,
    ) -> Result<rsrust_os::Result<Stage>, Corrupt> {
        // Asked first, so that an end means that the peek sees all there is.
        let events = O::poll_now(fd, libc::POLLRDHUP);
        // POLLERR by itself is a probe's packet.
        let has_ended = events & !libc::POLLERR != 0;
        let has_failed = has_ended && events & libc::POLLERR != 0;
        let mut header = [0; HEADER];
        let len = match O::peek(fd, &mut header) {
            Ok(len) => len,
            Err(errno) => return Ok(Err(errno)),
        };
        Ok(match resume::examine(&header[..len], &self.token, self.expected)? {
            Found::Record { discard } => Ok(Stage::Discarding(discard)),
            Found::Nonce(nonce) => {
                self.nonce = Some(nonce);
                Ok(Stage::Discarding(HEADER as u64))
            }
            Found::Partial if len > 0 => {
                let now = O::now();
                let since = partial_since.unwrap_or(now);
                self.stage = Stage::Looking { partial_since: Some(since) };
                // A nonce has been announced, so no byte of the program's can be in its place.
                let by_chance = len <= CHANCE_MATCH && !has_failed && !self.is_for_nonce();
                match (by_chance, has_ended) {
                    (false, true) => return Err(Corrupt),
                    (true, true) => Ok(Stage::Done),
                    (true, false) if now - since >= HEADER_PATIENCE => Ok(Stage::Done),
                    (_, false) => Err(Errno::AGAIN),
                }
            }
            Found::Plain | Found::Partial => Ok(Stage::Done),
        })
    }

    /// The token, the payload received, and one more than what is left to drop, or 0 if the record
    /// has not been found yet.
    pub fn encode(awaited: Option<Self>) -> [u8; Self::ENCODED] {
        let done = Self { stage: Stage::Done, ..Self::new(Token::default(), Expected::Nonce) };
        let Self { token, expected, stage, .. } = awaited.unwrap_or(done);
        let received = match expected {
            Expected::Resume { received } => received,
            Expected::Nonce => Self::NONCE,
        };
        let stage = match stage {
            Stage::Looking { .. } => 0,
            Stage::Discarding(left) => left + 1,
            Stage::Done => 1,
        };
        let mut bytes = [0; Self::ENCODED];
        bytes[..16].copy_from_slice(&token);
        bytes[16..24].copy_from_slice(&received.to_ne_bytes());
        bytes[24..].copy_from_slice(&stage.to_ne_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; Self::ENCODED]) -> Self {
        let word = |at: usize| u64::from_ne_bytes(std::array::from_fn(|index| bytes[at + index]));
        let expected = match word(16) {
            Self::NONCE => Expected::Nonce,
            received => Expected::Resume { received },
        };
        let looking = Self::new(std::array::from_fn(|index| bytes[index]), expected);
        match word(24) {
            0 => looking,
            1 => Self { stage: Stage::Done, ..looking },
            more => Self { stage: Stage::Discarding(more - 1), ..looking },
        }
    }
}
