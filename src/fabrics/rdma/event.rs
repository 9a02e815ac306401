//! What a connection manager reports.

use std::net::SocketAddr;

use rsrust_status::Failure;

use crate::Stream;

/// The caller's own bytes in a request, an answer or a refusal, padded with zeros. What a stock
/// peer leaves here means nothing.
pub type Extra = [u8; 16];

/// Never reused within one connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ListenerId(pub u64);

/// One connection, from its dial or request until it is hung up. Never reused within one
/// connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CmId(pub u64);

pub enum Event<S = Stream> {
    /// Answer with `accept` or `reject`.
    Request { listener: ListenerId, cm_id: CmId, local: SocketAddr, peer: SocketAddr, extra: Extra },
    /// Somebody has asked whether a lane's listener is there, and been told so.
    Probed,
    /// `extra` is the peer's: from its answer to our dial, or from the request that we accepted.
    Established { cm_id: CmId, stream: Box<S>, local: SocketAddr, peer: SocketAddr, extra: Extra },
    /// The connection ended before it was established, and is gone. `extra` is from the peer's `reject`.
    Failed { cm_id: CmId, failure: Failure, extra: Extra },
    /// The peer hung up or died, or the device reported an error, and the connection is gone. Its
    /// stream does not notice by itself: [`Stream::abort`] collects the last data.
    Disconnected { cm_id: CmId },
    /// These connections and listeners are gone. The device is closed once its streams are dropped.
    DeviceRemoved { cm_ids: Vec<CmId>, listeners: Vec<ListenerId> },
}

/// The first 16 bytes, padded.
pub(crate) fn extra_from(bytes: &[u8]) -> Extra {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}
