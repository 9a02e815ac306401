//! Many lanes on one reliable stream. docs/protocol.md has the frames.
//!
//! Each lane has a window of its own. Its bytes take memory from the *pool* only while the wire
//! cannot hold them: before it has room, or after their reader has fallen behind.

pub mod frame;
mod lane;
mod offers;
mod outgoing;
mod receiving;
mod sending;
mod unread;
mod wire;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use self::frame::Control;
pub use self::frame::{LaneId, Ports};
use self::lane::Lane;
pub use self::lane::{Progress, SEND_BUFFER, Windows};
use self::offers::Offers;
use self::outgoing::Outgoing;
pub use self::unread::Piece;
pub use self::wire::Wire;
use crate::switch::Mark;

/// One end's lanes, each with an owner of type `T`. After any call, [transmit](Self::transmit) and
/// take the [news](Self::next_news). A [`Corrupt`](crate::Corrupt) peer's wire must be stopped.
pub struct Table<T> {
    lanes: FxHashMap<LaneId, Lane<T>>,
    /// Only a server has them.
    offers: Option<Offers>,
    is_listed: bool,
    last_id: LaneId,
    outgoing: Outgoing,
    wants_flush: bool,
    /// Lanes that wait for the wire to have room.
    starved: Vec<LaneId>,
    /// The size of our receive ring.
    ring: usize,
    /// The wire's position at which the next frame begins.
    parsed: u64,
    /// The payload frames that may still be unread in the ring, each by its lane and its end.
    in_ring: VecDeque<(LaneId, u64)>,
    /// The memory of the payload that has been moved aside.
    aside: usize,
    news: News,
}

/// The lanes that have news, in order of arrival.
#[derive(Default)]
struct News(VecDeque<LaneId>);

impl News {
    #[inline]
    fn note<T>(&mut self, id: LaneId, lane: &mut Lane<T>) {
        if !std::mem::replace(&mut lane.has_news, true) {
            self.0.push_back(id);
        }
    }
}

impl<T> Table<T> {
    pub fn new(is_server: bool, ring: usize) -> Self {
        Self {
            lanes: FxHashMap::default(),
            offers: is_server.then(Offers::default),
            is_listed: false,
            last_id: 0,
            outgoing: Outgoing::default(),
            wants_flush: false,
            starved: Vec::new(),
            ring,
            parsed: 0,
            in_ring: VecDeque::new(),
            aside: 0,
            news: News::default(),
        }
    }

    #[inline]
    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    /// The memory that it has taken from the pool.
    #[inline]
    pub fn pooled(&self) -> usize {
        self.aside + self.outgoing.queued_bytes
    }

    /// For a client. `None` once the numbers are used up.
    pub fn offer(&mut self, ports: Ports, owner: T) -> Option<LaneId> {
        self.last_id = self.last_id.checked_add(1)?;
        self.lanes.insert(self.last_id, Lane::new(owner));
        self.send_control(self.last_id, Control::Offer(ports));
        Some(self.last_id)
    }

    /// For a client that has made its first offers.
    pub fn end_list(&mut self) {
        self.outgoing.enqueue(Control::Listed.encode(0));
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn has_fresh_offers(&self) -> bool {
        self.offers.as_ref().is_some_and(|offers| !offers.fresh.is_empty())
    }

    pub fn take_fresh_offers(&mut self) -> Vec<Ports> {
        self.offers.as_mut().map(|offers| std::mem::take(&mut offers.fresh)).unwrap_or_default()
    }

    /// For a server. `None` if no such connection is on offer.
    pub fn accept(&mut self, ports: Ports, owner: T) -> Option<LaneId> {
        let id = self.offers.as_mut()?.take(ports)?;
        self.lanes.insert(id, Lane::new(owner));
        Some(id)
    }

    /// Until then a lane carries no payload.
    pub fn open(&mut self, id: LaneId, windows: Windows) {
        if let Some(lane) = self.lanes.get_mut(&id) {
            (lane.windows, lane.handshake) = (windows, Vec::new());
        }
    }

    /// Closes the lane, and drops whatever comes for it from now on.
    pub fn stop(&mut self, id: LaneId) {
        self.close(id);
        if let Some(lane) = self.lanes.get_mut(&id) {
            lane.progress.has_ended = true;
            self.news.note(id, lane);
        }
    }

    /// For a wire that has stopped.
    pub fn stop_all(&mut self) {
        for (id, lane) in &mut self.lanes {
            (lane.progress.is_closed, lane.progress.has_ended) = (true, true);
            self.news.note(*id, lane);
        }
    }

    /// Its unread bytes go with it.
    pub fn remove(&mut self, wire: &mut impl Wire, id: LaneId) -> Option<T> {
        self.close(id);
        let lane = self.lanes.remove(&id)?;
        self.aside -= lane.unread.pooled();
        self.release(wire);
        Some(lane.owner)
    }

    #[inline]
    pub fn owner(&mut self, id: LaneId) -> Option<&mut T> {
        self.lanes.get_mut(&id).map(|lane| &mut lane.owner)
    }

    #[inline]
    pub fn progress(&self, id: LaneId) -> Progress {
        self.lanes.get(&id).map(|lane| lane.progress).unwrap_or_default()
    }

    /// Adds the marks that have come, each with the payload that came before it.
    #[inline]
    pub fn take_marks(&mut self, id: LaneId, into: &mut VecDeque<(u64, Mark)>) {
        if let Some(lane) = self.lanes.get_mut(&id).filter(|lane| !lane.marks.is_empty()) {
            into.extend(std::mem::take(&mut lane.marks));
        }
    }

    pub fn take_handshake(&mut self, id: LaneId) -> Vec<u8> {
        self.lanes.get_mut(&id).map(|lane| std::mem::take(&mut lane.handshake)).unwrap_or_default()
    }

    /// The next lane that has news, and whether that may be its end.
    #[inline]
    pub fn next_news(&mut self) -> Option<(LaneId, &mut T, bool)> {
        let id = std::iter::from_fn(|| self.news.0.pop_front())
            .find(|id| self.lanes.contains_key(id))?;
        let lane = self.lanes.get_mut(&id)?;
        lane.has_news = false;
        let is_last = |(_, mark): &(u64, Mark)| matches!(mark, Mark::Retire | Mark::Leave(_));
        let is_ending = lane.progress.is_closed || lane.marks.iter().any(is_last);
        Some((id, &mut lane.owner, is_ending))
    }
}
