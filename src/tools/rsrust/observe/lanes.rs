//! Another process's lanes in shared memory, reached through the files that it keeps open.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::Word;
use rsrust_lane::segment::{Atomics, Flag, Part, Shape, offset_of};
use rsrust_shm::{Area, Mapping};
use rsrust_status::{Connection, Path, Role};

use super::files::MemFile;
use super::processes::Process;

struct Segment {
    // An area keeps its mapping alive through something that dereferences to it.
    #[allow(clippy::redundant_allocation)]
    mapping: Arc<Box<Mapping>>,
    shape: Shape,
    /// The pages that it really has, in bytes.
    memory: u64,
    /// How many of the process's connections are on it.
    lanes: u64,
}

/// By inode.
pub struct SharedLanes(HashMap<u64, Segment>);

impl SharedLanes {
    pub fn of(process: &Process) -> Self {
        let mut lanes = HashMap::new();
        for connection in process.status.open.iter().filter(|it| it.path == Path::Shm) {
            *lanes.entry(connection.place.file).or_default() += 1;
        }
        let open = |MemFile { file, inode, .. }| {
            let memory = file.metadata().ok()?.blocks() * 512;
            let mapping = Arc::new(Box::new(Mapping::open(&file, false).ok()?));
            let header = Area::new(&mapping, Shape::single(0).part(Part::Header))?;
            let shape = Shape::decode(header.load(Flag::Shape as usize), mapping.size()).ok()?;
            Some((
                inode,
                Segment { mapping, shape, memory, lanes: lanes.get(&inode).copied().unwrap_or(0) },
            ))
        };
        let files = MemFile::all_of(process.pid, rsrust_shm::MEMFD_NAME, true).unwrap_or_default();
        Self(files.into_iter().filter_map(open).collect())
    }

    /// The bytes that wait in the connection's incoming ring.
    pub fn unread(&self, connection: &Connection) -> Option<u64> {
        let [incoming, _] = self.rings(connection)?;
        let [read, sent] =
            [Word::PayloadRead, Word::PayloadSent].map(|it| incoming.load(offset_of(it)));
        Some(sent.saturating_sub(read))
    }

    /// Its share of its segment's pages, which the peer has too.
    pub fn memory(&self, connection: &Connection) -> Option<u64> {
        let segment = self.0.get(&connection.place.file)?;
        segment.memory.checked_div(segment.lanes)
    }

    /// Closes the lane's gates, as either end may at any time. Returns whether it could.
    pub fn close(&self, connection: &Connection) -> bool {
        let Some(rings) = self.rings(connection) else { return false };
        rings.iter().for_each(|ring| ring.store(offset_of(Word::SwitchedOff), 1));
        rings.iter().for_each(|ring| ring.set_bits(offset_of(Word::Gate), Gate::CLOSED));
        true
    }

    /// Whether `rsrust off` has closed it. A process that is blocked has yet to say so itself.
    pub fn is_switched_off(&self, connection: &Connection) -> bool {
        self.rings(connection).is_some_and(|[ring, _]| ring.load(offset_of(Word::SwitchedOff)) != 0)
    }

    /// The words of the incoming ring, and of the outgoing.
    fn rings(&self, connection: &Connection) -> Option<[Area; 2]> {
        let (Segment { mapping, shape, .. }, row) =
            (self.0.get(&connection.place.file)?, connection.place.row);
        (connection.path == Path::Shm && row < shape.rows).then_some(())?;
        let ring = |to_server| Area::new(mapping, shape.ring(row, to_server).words);
        let is_server = connection.role == Role::Server;
        Some([ring(is_server)?, ring(!is_server)?])
    }
}
