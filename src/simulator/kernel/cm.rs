//! An in-memory stand-in for the RDMA connection manager. Its messages cross the RDMA link, so
//! a cut loses them.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use rsrust_os::{Errno, Result};
use rsrust_rdma::Extra;
use rsrust_rsocket::Hello;

use super::{FileId, Kernel, PairId, Pid, Timer};

#[derive(Clone, Copy)]
pub struct Greeting {
    pub hello: Hello,
    pub pair: PairId,
    pub extra: Extra,
}

#[derive(Clone, Copy)]
pub enum CmMessage {
    /// A probe has no greeting.
    Request {
        listener: usize,
        from: SocketAddr,
        greeting: Option<Greeting>,
    },
    Reply(Greeting),
    Ready,
    NobodyListens,
    /// A rejection before the connection is established, and a disconnection afterwards.
    HangUp(Extra),
}

/// A listener, or one end of a connection.
struct Identifier {
    owner: Pid,
    channel: FileId,
    listens_at: Option<SocketAddr>,
    peer: Option<usize>,
    is_destroyed: bool,
}

enum Packet {
    Dial {
        caller: usize,
        from: SocketAddr,
        to: SocketAddr,
        greeting: Option<Greeting>,
    },
    /// To this identifier's peer.
    From(usize, CmMessage),
}

#[derive(Default)]
pub struct Cm {
    identifiers: Vec<Identifier>,
    on_the_wire: VecDeque<Packet>,
    /// By the channel's file.
    arrived: BTreeMap<usize, VecDeque<(usize, CmMessage)>>,
}

impl Cm {
    fn add(&mut self, owner: Pid, channel: FileId, peer: Option<usize>) -> usize {
        let id = Identifier { owner, channel, listens_at: None, peer, is_destroyed: false };
        self.identifiers.push(id);
        self.identifiers.len() - 1
    }

    fn listener(&self, address: SocketAddr) -> Option<usize> {
        self.identifiers.iter().position(|id| id.listens_at == Some(address) && !id.is_destroyed)
    }
}

impl Kernel {
    pub fn cm_listen(&mut self, owner: Pid, channel: FileId, address: SocketAddr) -> Result<usize> {
        if self.cm.listener(address).is_some() {
            return Err(Errno::ADDRINUSE);
        }
        let id = self.cm.add(owner, channel, None);
        self.cm.identifiers[id].listens_at = Some(address);
        Ok(id)
    }

    pub fn cm_dial(
        &mut self,
        owner: Pid,
        channel: FileId,
        [from, to]: [SocketAddr; 2],
        greeting: Option<Greeting>,
    ) -> usize {
        let caller = self.cm.add(owner, channel, None);
        self.send_cm_packet(Packet::Dial { caller, from, to, greeting });
        caller
    }

    pub fn cm_send(&mut self, id: usize, message: CmMessage) {
        self.send_cm_packet(Packet::From(id, message));
    }

    pub fn cm_destroy(&mut self, id: usize, extra: Extra) {
        if !std::mem::replace(&mut self.cm.identifiers[id].is_destroyed, true) {
            self.cm_send(id, CmMessage::HangUp(extra));
        }
    }

    /// The oldest message, with the identifier that it is for.
    pub fn cm_take(&mut self, channel: FileId) -> Option<(usize, CmMessage)> {
        let queue = self.cm.arrived.entry(channel.0).or_default();
        let message = queue.pop_front();
        if queue.is_empty() {
            self.take_count(channel);
        }
        message
    }

    pub fn close_manager(&mut self, channel: FileId) {
        self.cm_destroy_where(|id| id.channel == channel);
    }

    pub(super) fn close_managers_of(&mut self, process: Pid) {
        self.cm_destroy_where(|id| id.owner == process);
    }

    fn cm_destroy_where(&mut self, is_chosen: impl Fn(&Identifier) -> bool) {
        for id in 0..self.cm.identifiers.len() {
            if is_chosen(&self.cm.identifiers[id]) {
                self.cm_destroy(id, Extra::default());
            }
        }
    }

    fn send_cm_packet(&mut self, packet: Packet) {
        self.cm.on_the_wire.push_back(packet);
        self.after_a_delay(Timer::CmMessage);
    }

    pub(super) fn deliver_cm_message(&mut self) {
        let Some(packet) = self.cm.on_the_wire.pop_front().filter(|_| !self.is_link_cut) else {
            return;
        };
        let (id, message) = match packet {
            Packet::From(sender, message) => (self.cm.identifiers[sender].peer, message),
            Packet::Dial { caller, from, to, greeting } => match self.cm.listener(to) {
                None => (Some(caller), CmMessage::NobodyListens),
                Some(listener) => {
                    let Identifier { owner, channel, .. } = self.cm.identifiers[listener];
                    let callee = self.cm.add(owner, channel, Some(caller));
                    self.cm.identifiers[caller].peer = Some(callee);
                    (Some(callee), CmMessage::Request { listener, from, greeting })
                }
            },
        };
        if let Some(id) = id.filter(|id| !self.cm.identifiers[*id].is_destroyed) {
            let channel = self.cm.identifiers[id].channel;
            self.cm.arrived.entry(channel.0).or_default().push_back((id, message));
            self.count_up(channel);
        }
    }
}
