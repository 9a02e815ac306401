//! Where everything is in a segment.

use std::ops::Range;

use crate::Corrupt;
use crate::ring::{FIRST_EXTENT, Word};

const PAGE: usize = 4096;
/// The header's words, and each ring's.
const WORDS: usize = 512;
/// Where the header is. A client of an earlier version takes any offer, and writes before this.
const HEADER: usize = WORDS;
/// Processors fetch cache lines in pairs.
const LINE: usize = 128;
/// A link's ring keeps this much in its row, and borrows the rest from the pool.
const IN_ROW: usize = 512;
const ROW: usize = 2 * (WORDS + IN_ROW);
/// One doorbell's news, and that of all of one end's.
pub const NEWS: usize = Shape::MOST_ROWS / 8;
const ALL_NEWS: usize = Shape::MOST_DOORBELLS * NEWS;
const DIRECTORY: usize = 32 << 10;
const FIRST_ROW: usize = PAGE + DIRECTORY + 2 * ALL_NEWS;

/// Some bytes of a segment. Their number is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub start: usize,
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingPlace {
    pub words: Place,
    /// The ring's first bytes. A single lane has them all there.
    pub data: Place,
}

/// Where a link's other things are. `true` is for the direction to the server.
#[derive(Clone, Copy)]
pub enum Part {
    Header,
    /// Stays zero, unless the peer is of another version.
    Foreign,
    Directory,
    /// For each doorbell, a bit for each row whose sender has rung it.
    News(bool),
    Pool(bool),
}

/// A word of the header, by its offset.
#[derive(Clone, Copy)]
pub enum Flag {
    Shape = 0,
    /// No lane will be added.
    Sealed = 8,
    /// The client has taken the link up.
    Met = 16,
    /// Every row was in use when the server last looked.
    Full = 24,
    /// How many of the offer's doorbells are the server's own. They come first.
    ServersDoorbells = 32,
    /// How many the client has asked for: here, or else on the link that this one replaces.
    WantedDoorbells = 40,
    /// A word for each doorbell, with a bit for each 256 rows of its news.
    NewsToClient = 128,
    NewsToServer = 256,
}

/// The sizes in a segment. All but `rows` are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Of each ring.
    pub capacity: usize,
    pub rows: usize,
    /// Of each direction; 0 for a single lane.
    pub pool: usize,
}

impl Shape {
    pub const MOST_ROWS: usize = 1 << 14;
    /// For each end of a link.
    pub const MOST_DOORBELLS: usize = 16;
    /// A row has the places of this many doublings.
    pub const LARGEST_ON_LINK: usize = IN_ROW << 16;
    const CAPACITIES: Range<usize> = 256..(64 << 20) + 1;
    pub const LARGEST_POOL: usize = 256 << 20;

    pub fn single(capacity: usize) -> Self {
        Self { capacity, rows: 1, pool: 0 }
    }

    #[inline]
    pub fn is_link(self) -> bool {
        self.pool > 0
    }

    pub fn encode(self) -> u64 {
        let log = |size: usize| u64::from(size.checked_ilog2().unwrap_or(0));
        (self.rows as u64) << 16 | log(self.capacity) << 8 | log(self.pool)
    }

    /// For a segment of `size` bytes.
    pub fn decode(word: u64, size: usize) -> Result<Self, Corrupt> {
        let [capacity, pool] = [word >> 8, word].map(|log| 1_usize << (log & 63) & !1);
        let shape = Self { capacity, rows: (word >> 16) as usize, pool };
        let fits = match shape.is_link() {
            true => {
                (1..=Self::MOST_ROWS).contains(&shape.rows)
                    && capacity <= Self::LARGEST_ON_LINK
                    && (capacity..=Self::LARGEST_POOL).contains(&pool)
            }
            false => shape.rows == 1,
        };
        let is_sound = fits && Self::CAPACITIES.contains(&capacity) && shape.size() == size;
        if is_sound { Ok(shape) } else { Err(Corrupt) }
    }

    pub fn size(self) -> usize {
        let end =
            if self.is_link() { self.pools() + 2 * self.pool } else { PAGE + 2 * self.capacity };
        end.next_multiple_of(PAGE)
    }

    /// What a lane takes when it holds no bytes.
    pub fn row_size(self) -> usize {
        if self.is_link() { ROW } else { 2 * FIRST_EXTENT }
    }

    fn pools(self) -> usize {
        // Aligned for the largest pages that a host may have.
        (FIRST_ROW + self.rows * ROW).next_multiple_of(self.pool.min(64 << 10))
    }

    pub fn ring(self, row: usize, to_server: bool) -> RingPlace {
        let side = usize::from(to_server);
        let (words, data, size) = match self.is_link() {
            true => {
                let (row, size) = (FIRST_ROW + row * ROW, IN_ROW.min(self.capacity / 4));
                (row + side * WORDS, row + 2 * WORDS + side * IN_ROW, size)
            }
            false => ((2 + side) * WORDS, PAGE + side * self.capacity, self.capacity),
        };
        RingPlace { words: Place { start: words, size: WORDS }, data: Place { start: data, size } }
    }

    /// A single lane has only a header, which stands in for the other parts.
    pub fn part(self, part: Part) -> Place {
        let (start, size) = match part {
            Part::Directory if self.is_link() => (PAGE, DIRECTORY),
            Part::News(to_server) if self.is_link() => {
                (PAGE + DIRECTORY + usize::from(to_server) * ALL_NEWS, ALL_NEWS)
            }
            Part::Pool(to_server) if self.is_link() => {
                (self.pools() + usize::from(to_server) * self.pool, self.pool)
            }
            Part::Foreign => (0, HEADER),
            _ => (HEADER, WORDS),
        };
        Place { start, size }
    }
}

/// Among a ring's words. A record's header is not among them.
#[inline(always)]
pub fn offset_of(word: Word) -> usize {
    match word {
        Word::Gate | Word::Record(_) => 0,
        Word::Start => 8,
        Word::TcpSent => 16,
        Word::Finished => 24,
        Word::LastWithWakeByte => 32,
        Word::Doorbells => 40,
        Word::Standing => 48,
        Word::NonceAt => 56,
        Word::NonceIsDue => 64,
        Word::Echo => 72,
        Word::Released => 80,
        Word::Taken => 88,
        Word::SwitchedOff => 96,
        Word::WatchedDoorbell => 104,
        Word::Head => LINE,
        Word::Progress => LINE + 8,
        Word::Version => LINE + 16,
        Word::Token(half) => LINE + 24 + 8 * (half & 1),
        Word::PayloadRead => LINE + 40,
        Word::Autotunes => LINE + 48,
        // Away from the line on which the receiver spins.
        Word::SentAt => 2 * LINE,
        Word::PayloadSent => 2 * LINE + 8,
        Word::Claim(index) => 2 * LINE + 64 + 8 * (index % 8),
        Word::Block(index) => 3 * LINE + 8 * (index % 16),
    }
}

/// For an `offset` in a link's ring whose row holds its `first` bytes: the block that it is in, if not
/// in the row, the offset there, and how many bytes follow in one piece. Each block doubles the ring.
#[inline(always)]
pub fn piece_at(offset: usize, first: usize) -> (Option<usize>, usize, usize) {
    if offset < first {
        return (None, offset, first - offset);
    }
    let start = 1 << offset.ilog2();
    (Some((offset.ilog2() - first.trailing_zeros()) as usize), offset - start, 2 * start - offset)
}
