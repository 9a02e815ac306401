//! After an RDMA stream has stopped inside a segment, the peer may resend part of it over TCP. This
//! finds that record, and drops what has arrived already.

use std::os::fd::RawFd;

use rsrust_lane::Corrupt;
use rsrust_lane::resume::{self, Found, Token};
use rsrust_os::time::{Nanos, SECOND};
use rsrust_os::{Buffers, Errno, Os};

/// Up to this many bytes may begin like a header by chance. They are the program's own if no more
/// follow in the time below.
const CHANCE_MATCH: usize = 3;
const HEADER_PATIENCE: Nanos = 2 * SECOND;

/// Plain data, so that a relative or a relay can take the search over.
#[derive(Clone, Copy)]
pub struct AwaitedResume {
    token: Token,
    /// How much of the lane's payload arrived.
    received: u64,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Looking { partial_since: Option<Nanos> },
    Discarding(u64),
    Done,
}

impl AwaitedResume {
    pub const ENCODED: usize = 32;

    pub(crate) fn new(token: Token, received: u64) -> Self {
        Self { token, received, stage: Stage::Looking { partial_since: None } }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    /// Whether the record has begun to arrive, so that the rest is certain to follow.
    pub fn is_under_way(&self) -> bool {
        matches!(self.stage, Stage::Discarding(_))
    }

    /// Goes on with the search, once the socket has been read up to the record's place. Adds the
    /// bytes that it drops to `read`. The inner error is the kernel's, and ends the search.
    pub fn advance<O: Os>(
        &mut self,
        fd: RawFd,
        read: &mut u64,
    ) -> Result<rsrust_os::Result<()>, Corrupt> {
        loop {
            let next = match self.stage {
                Stage::Looking { partial_since } => self.look::<O>(fd, partial_since)?,
                Stage::Discarding(0) => Ok(Stage::Done),
                Stage::Discarding(left) => {
                    match O::take(fd, &mut Buffers::counting(left as usize), usize::MAX) {
                        Ok(0) => return Err(Corrupt),
                        taken => taken.map(|bytes| {
                            *read += bytes as u64;
                            Stage::Discarding(left - bytes as u64)
                        }),
                    }
                }
                Stage::Done => return Ok(Ok(())),
            };
            match next {
                Ok(stage) => self.stage = stage,
                Err(Errno::AGAIN) => return Ok(Ok(())),
                Err(errno) => {
                    self.stage = Stage::Done;
                    return Ok(Err(errno));
                }
            }
        }
    }

    fn look<O: Os>(
        &mut self,
        fd: RawFd,
        partial_since: Option<Nanos>,
    ) -> Result<rsrust_os::Result<Stage>, Corrupt> {
        // Asked first, so that an end means that the peek sees all there is.
        let ended = O::poll_now(fd, libc::POLLRDHUP);
        let mut header = [0; resume::HEADER];
        let len = match O::peek(fd, &mut header) {
            Ok(len) => len,
            Err(errno) => return Ok(Err(errno)),
        };
        Ok(match resume::examine(&header[..len], &self.token, self.received)? {
            Found::Record { discard } => Ok(Stage::Discarding(discard)),
            Found::Partial if len > 0 => {
                let now = O::now();
                let since = partial_since.unwrap_or(now);
                self.stage = Stage::Looking { partial_since: Some(since) };
                let by_chance = len <= CHANCE_MATCH && ended & libc::POLLERR == 0;
                match (by_chance, ended != 0) {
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
        let done = Self { token: Token::default(), received: 0, stage: Stage::Done };
        let Self { token, received, stage } = awaited.unwrap_or(done);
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
        let looking = Self::new(std::array::from_fn(|index| bytes[index]), word(16));
        Self { stage: word(24).checked_sub(1).map_or(looking.stage, Stage::Discarding), ..looking }
    }
}
