//! The packet size and the traffic class of a stream.

use std::time::Duration;

use rsrust_status::{Failure, Reason, Step};

use crate::Space;

/// What Linux allows for the headers of a RoCE packet.
const ROCE_HEADERS: u32 = 96;

/// What the caller knows or wants of the way to the peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathOptions {
    /// The traffic class. Without one, it is the dialler's, or else its port's default.
    pub tos: Option<u8>,
    /// The largest IP packet that reaches the peer, which may be less than either port takes.
    pub ip_mtu: Option<u32>,
    pub rails: RailUse,
}

/// Which RDMA addresses a connection may use, other than those of its TCP socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RailUse {
    #[default]
    None,
    Any,
    /// Those of this device, and not even the socket's own otherwise.
    Device(&'static str),
    /// Those that a rule has given in place of the socket's.
    Mapped,
}

/// What holds for all the streams of a connection manager.
#[derive(Clone, Copy)]
pub struct Tuning {
    /// Whether to negotiate a vendor's options.
    pub ece: bool,
    /// The wait for an acknowledgement on a link, or `None` for the device's usual one.
    pub ack_timeout: Option<Duration>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { ece: true, ack_timeout: None }
    }
}

/// MTUs are numbered as in verbs: 1 for 256 bytes, up to 5 for 4,096.
#[derive(Clone, Copy)]
pub(crate) struct Port {
    pub mtu: u8,
    pub is_ethernet: bool,
}

impl PathOptions {
    /// The MTU to tell the peer. On InfiniBand, RDMA does not travel in IP packets.
    pub(crate) fn mtu(self, port: Port) -> u8 {
        let fits = |mtu: &u8| {
            let ip_mtu = self.ip_mtu.filter(|_| port.is_ethernet && self.rails != RailUse::Mapped);
            ip_mtu.is_none_or(|most| (128 << mtu) + ROCE_HEADERS <= most)
        };
        (1..=port.mtu.min(5)).rev().find(fits).unwrap_or(1)
    }
}

/// What is known once the peer has spoken.
#[derive(Clone, Copy)]
pub(crate) struct Agreement {
    pub tos: Option<u8>,
    pub own_mtu: u8,
    /// 0 from a peer that takes the route's MTU, whatever we say.
    pub peer_mtu: u8,
}

impl Agreement {
    /// On RoCE, `route` is the MTU of the dialler's interface alone. Both ends come to the same.
    pub fn mtu(self, route: u8, space: Space) -> Result<u8, Failure> {
        match self.peer_mtu {
            0 if space == Space::Lane && self.own_mtu < route => {
                Err(Failure::new(Step::ModifyQp, libc::EMSGSIZE).because(Reason::Version))
            }
            0 => Ok(route),
            peer => Ok(route.min(self.own_mtu).min(peer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_hop_counts_on_ethernet_only() {
        let mtu = |ip_mtu, is_ethernet| {
            PathOptions { ip_mtu, ..PathOptions::default() }.mtu(Port { mtu: 5, is_ethernet })
        };
        let hops = [None, Some(4192), Some(4191), Some(1500), Some(68)];
        assert_eq!(hops.map(|hop| mtu(hop, true)), [5, 5, 4, 3, 1]);
        assert_eq!(mtu(Some(2044), false), 5);
    }

    #[test]
    fn a_lane_is_refused_if_the_peer_cannot_lower_its_mtu() {
        let mtu = |own_mtu, peer_mtu, space| {
            Agreement { tos: None, own_mtu, peer_mtu }
                .mtu(5, space)
                .map_err(|failure| failure.errno)
        };
        assert_eq!([mtu(3, 5, Space::Lane), mtu(5, 3, Space::Lane)], [Ok(3); 2]);
        assert_eq!([mtu(5, 0, Space::Lane), mtu(3, 0, Space::Stock)], [Ok(5); 2]);
        assert_eq!(mtu(3, 0, Space::Lane), Err(libc::EMSGSIZE));
    }
}
