//! The reader's side. The board belongs to another process, so nothing in it is trusted, and it is
//! copied rather than mapped.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::{array, fmt, io};

use rustix::fs::SealFlags;

use crate::layout::{
    self, HEADER_BYTES, HEADER_WORDS, LINK_WORDS, LINKS_BYTES, SLOT_BYTES, header as at,
};
use crate::{Connection, Link, MAX_SLOTS, Totals};

const ATTEMPTS: usize = 8;
const SLOTS_PER_READ: u32 = 512;

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The writer's process id, in its own PID namespace.
    pub pid: u32,
    pub closed: Totals,
    pub open: Vec<Connection>,
    pub links: Vec<Link>,
}

#[derive(Debug)]
pub enum ReadError {
    NotABoard,
    /// Written in this other version of the format.
    Version(u64),
    Io(io::Error),
}

impl Snapshot {
    /// Reads again, a few times, if a connection closed meanwhile and so may be counted twice or
    /// not at all. It never waits for the writer, which may be stopped.
    pub fn read(board: &File) -> Result<Self, ReadError> {
        if !is_sealed(board) {
            return Err(ReadError::NotABoard);
        }
        let mut attempts = 0;
        loop {
            let header = read_header(board)?;
            let open = read_slots(board, &header)?;
            attempts += 1;
            if read_header(board)?[at::CLOSES_BEGUN] == header[at::CLOSES_DONE]
                || attempts == ATTEMPTS
            {
                let (pid, links) = (header[at::PID] as u32, read_links(board)?);
                return Ok(Self { pid, closed: Totals::decode(&header), open, links });
            }
        }
    }

    /// Closed and open connections together.
    pub fn totals(&self) -> Totals {
        let mut totals = self.closed.clone();
        self.open.iter().for_each(|connection| totals.add_connection(connection));
        totals
    }
}

pub(crate) fn is_sealed(file: &File) -> bool {
    rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
}

fn read_header(board: &File) -> Result<[u64; HEADER_WORDS], ReadError> {
    let mut bytes = [0; HEADER_BYTES];
    board.read_exact_at(&mut bytes, 0)?;
    let header = words(&bytes);
    match (header[at::MAGIC], header[at::VERSION]) {
        (layout::MAGIC, layout::VERSION) => Ok(header),
        (layout::MAGIC, other) => Err(ReadError::Version(other)),
        _ => Err(ReadError::NotABoard),
    }
}

fn read_links(board: &File) -> Result<Vec<Link>, ReadError> {
    let mut bytes = vec![0; LINKS_BYTES];
    board.read_exact_at(&mut bytes, HEADER_BYTES as u64)?;
    Ok(bytes.chunks(LINK_WORDS * 8).filter_map(|entry| Link::decode(&words(entry))).collect())
}

fn read_slots(board: &File, header: &[u64; HEADER_WORDS]) -> Result<Vec<Connection>, ReadError> {
    let used = header[at::SLOTS_USED].min(MAX_SLOTS.into()) as u32;
    let (mut open, mut bytes) = (Vec::new(), Vec::new());
    for first in (0..used).step_by(SLOTS_PER_READ as usize) {
        bytes.resize(SLOTS_PER_READ.min(used - first) as usize * SLOT_BYTES, 0);
        board.read_exact_at(&mut bytes, layout::board_bytes(first) as u64)?;
        let slots = (first..).zip(bytes.chunks_exact(SLOT_BYTES));
        open.extend(slots.filter_map(|(index, slot)| Connection::decode(index, &words(slot))));
    }
    Ok(open)
}

pub(crate) fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let (words, _) = bytes.as_chunks();
    array::from_fn(|word| words.get(word).copied().map_or(0, u64::from_ne_bytes))
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::NotABoard,
            _ => Self::Io(error),
        }
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotABoard => f.write_str("not a status board"),
            Self::Version(theirs) => write!(
                f,
                "its library writes status format {theirs} and this tool reads format {}",
                layout::VERSION
            ),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for ReadError {}
