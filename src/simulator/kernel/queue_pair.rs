//! An in-memory stand-in for a reliable RDMA queue pair. A write lands, and is acknowledged, in
//! separate steps, so a cut link can lose either.

use std::collections::VecDeque;

use rsrust_os::time::{MILLISECOND, Nanos};

use super::{FileId, Kernel, Pid, Timer};

const ACK_TIMEOUT: Nanos = 268 * MILLISECOND;
const RETRIES: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PairId(pub usize);

pub struct Write {
    pub bytes: Vec<u8>,
    /// In the peer's registered memory.
    pub offset: usize,
    pub immediate: Option<u32>,
    pub is_signalled: bool,
}

pub enum Completion {
    Sent,
    Received { immediate: u32, length: u32 },
    Failed,
}

pub struct QueuePair {
    pub owner: Pid,
    pub memory: Vec<u8>,
    pub completions: VecDeque<Completion>,
    pub is_armed: bool,
    pub peer: Option<PairId>,
    channel: FileId,
    /// The first `landed` of them wait for their acknowledgements.
    posted: VecDeque<Write>,
    landed: usize,
    retries: u32,
    is_broken: bool,
    is_destroyed: bool,
    is_packet_due: bool,
}

impl Kernel {
    pub fn create_queue_pair(&mut self, owner: Pid, channel: FileId, memory: usize) -> PairId {
        self.queue_pairs.push(QueuePair {
            owner,
            memory: vec![0; memory],
            completions: VecDeque::new(),
            is_armed: false,
            peer: None,
            channel,
            posted: VecDeque::new(),
            landed: 0,
            retries: 0,
            is_broken: false,
            is_destroyed: false,
            is_packet_due: false,
        });
        PairId(self.queue_pairs.len() - 1)
    }

    pub fn queue_pair(&mut self, pair: PairId) -> &mut QueuePair {
        &mut self.queue_pairs[pair.0]
    }

    pub fn queue_pairs_of(&self, process: Pid) -> Vec<PairId> {
        let is_held = |(_, pair): &(usize, &QueuePair)| pair.owner == process && !pair.is_destroyed;
        self.queue_pairs.iter().enumerate().filter(is_held).map(|(id, _)| PairId(id)).collect()
    }

    pub fn post(&mut self, pair: PairId, write: Write) {
        self.queue_pair(pair).posted.push_back(write);
        self.transmit_packet(pair);
    }

    /// Moves it to the error state, in which it takes nothing more from its peer.
    pub fn break_queue_pair(&mut self, pair: PairId) {
        if !std::mem::replace(&mut self.queue_pair(pair).is_broken, true) {
            self.complete(pair, Completion::Failed);
        }
    }

    pub fn destroy_queue_pair(&mut self, pair: PairId) {
        let pair = self.queue_pair(pair);
        (pair.is_broken, pair.is_destroyed) = (true, true);
    }

    pub(super) fn destroy_queue_pairs_of(&mut self, process: Pid) {
        self.queue_pairs_of(process).into_iter().for_each(|pair| self.destroy_queue_pair(pair));
    }

    fn transmit_packet(&mut self, id: PairId) {
        let pair = self.queue_pair(id);
        if !pair.posted.is_empty() && !std::mem::replace(&mut pair.is_packet_due, true) {
            self.after_a_delay(Timer::Packet(id));
        }
    }

    pub(super) fn deliver_packet(&mut self, id: PairId) {
        let (prefers_ack, peer) = (self.rng.bool(), self.queue_pair(id).peer.expect("a peer"));
        let is_unheard = self.queue_pair(peer).is_broken;
        let (is_link_cut, pair) = (self.is_link_cut, self.queue_pair(id));
        if pair.is_broken {
            return;
        }
        let is_ack =
            pair.landed > 0 && (prefers_ack || is_unheard || pair.landed == pair.posted.len());
        if is_link_cut || is_unheard && !is_ack {
            pair.retries += 1;
            return match pair.retries {
                ..=RETRIES => self.after(ACK_TIMEOUT, Timer::Packet(id)),
                _ => self.break_queue_pair(id),
            };
        }
        (pair.retries, pair.is_packet_due) = (0, false);
        if is_ack {
            pair.landed -= 1;
            if pair.posted.pop_front().is_some_and(|write| write.is_signalled) {
                self.complete(id, Completion::Sent);
            }
        } else {
            let write = &mut pair.posted[pair.landed];
            let (bytes, offset, immediate) =
                (std::mem::take(&mut write.bytes), write.offset, write.immediate);
            pair.landed += 1;
            self.queue_pair(peer).memory[offset..][..bytes.len()].copy_from_slice(&bytes);
            if let Some(immediate) = immediate {
                self.complete(peer, Completion::Received { immediate, length: bytes.len() as u32 });
            }
        }
        self.transmit_packet(id);
    }

    fn complete(&mut self, pair: PairId, completion: Completion) {
        let pair = self.queue_pair(pair);
        pair.completions.push_back(completion);
        if std::mem::take(&mut pair.is_armed) {
            let channel = pair.channel;
            self.count_up(channel);
        }
    }
}
