//! What a socket can learn of its packets' headers.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;

use rsrust_os::time::MILLISECOND;
use rsrust_os::{Errno, Result, Segment};

use super::{FileId, Kernel, Nat};

#[derive(Default)]
pub struct Headers {
    /// The client's initial one. The server's is the salt.
    pub(super) sequence_number: u32,
    pub(super) salt: u16,
    pub(super) meant: Option<SocketAddr>,
    pub syn: Option<Segment>,
    /// The error queue.
    pub(super) looped: Vec<Segment>,
    /// A packet that comes back again if it is retransmitted.
    pub(super) in_flight: Option<Segment>,
}

impl Kernel {
    pub(super) fn note_syn(&mut self, [client, server]: [FileId; 2], meant: SocketAddr) {
        let network = self.network;
        let sequence_number =
            if network.has_equal_sequence_numbers { 1 << 20 } else { self.rng.u32(..) };
        for end in [client, server] {
            let headers = &mut self.tcp(end).headers;
            (headers.sequence_number, headers.salt) = (sequence_number, (client.0 as u16) << 8);
            headers.meant = (network.nat != Nat::None).then_some(meant);
        }
        let syn = Segment { sequence_number, ..self.next_segment(client) };
        self.tcp(server).headers.syn = network.saves_syns.then_some(syn);
    }

    pub fn original_destination(&mut self, file: FileId) -> Result<SocketAddr> {
        self.socket(file)?.headers.meant.ok_or(Errno::NOENT)
    }

    pub fn timestamp(&mut self, file: FileId) -> u32 {
        let (covers_ports, mut hash) = (self.network.timestamps_cover_ports, DefaultHasher::new());
        let socket = self.tcp(file);
        for address in
            [Some(socket.local), socket.peer.map(|(_, address)| address)].into_iter().flatten()
        {
            (address.ip(), covers_ports.then_some(address.port())).hash(&mut hash);
        }
        (hash.finish() as u32).wrapping_add((self.now() / MILLISECOND) as u32)
    }

    /// As it looks once it has passed NAT.
    fn next_segment(&mut self, file: FileId) -> Segment {
        let (timestamp, socket) = (Some(self.timestamp(file)), self.tcp(file));
        let (progress, first) = (socket.progress(), socket.headers.sequence_number);
        let sequence_number = (progress.acknowledged + progress.unacknowledged) as u32;
        let (acknowledgement, servers) =
            (progress.received as u32 + 1, u32::from(socket.headers.salt));
        let [sequence_number, acknowledgement] = match socket.is_client {
            true => [sequence_number.wrapping_add(first), acknowledgement + servers],
            false => [sequence_number + 1 + servers, acknowledgement.wrapping_add(first)],
        };
        let ((peer, _), salt) = (socket.peer.expect("a connected socket"), socket.headers.salt);
        let receiver = self.tcp(peer);
        let (source, destination) = (receiver.peer.expect("its peer").1, receiver.local);
        Segment {
            source,
            destination,
            sequence_number,
            acknowledgement,
            payload_len: 0,
            salt,
            timestamp,
            echoes_timestamp: false,
        }
    }

    pub fn send_looped(&mut self, file: FileId, bytes: &[u8]) -> Result<usize> {
        self.socket(file)?.peer.ok_or(Errno::PIPE)?;
        let segment = self.next_segment(file);
        let sent = self.send(file, bytes)?;
        if self.network.loops_packets {
            let segment = Segment { payload_len: sent as u32, ..segment };
            let socket = self.tcp(file);
            socket.headers.in_flight = (socket.unacknowledged() > 0).then_some(segment);
            self.loop_back(file, segment);
        }
        Ok(sent)
    }

    /// Call as a socket's bytes are about to arrive.
    pub(super) fn retransmit_by_chance(&mut self, file: FileId) {
        if let Some(segment) =
            self.tcp(file).headers.in_flight.take().filter(|_| self.rng.u8(..4) == 0)
        {
            self.loop_back(file, segment);
        }
    }

    fn loop_back(&mut self, file: FileId, segment: Segment) {
        self.tcp(file).headers.looped.push(segment);
        self.wake(file, libc::POLLERR);
    }

    pub fn take_looped(&mut self, file: FileId) -> Result<Segment> {
        self.socket(file)?.headers.looped.pop().ok_or(Errno::AGAIN)
    }
}
