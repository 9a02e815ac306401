//! What a TCP socket says of the way to its peer.

use std::os::fd::RawFd;

use libc::{IP_MTU, IP_TOS, IPPROTO_IP, IPPROTO_IPV6, IPV6_MTU, IPV6_TCLASS};
use rsrust_os::Os;
use rsrust_rdma::{PathOptions, RailUse};

/// TCP sets these bits of the traffic class for itself.
const ECN: u8 = 3;

#[derive(Clone, Copy)]
pub struct PathSource {
    pub is_ipv6: bool,
    /// The settings' traffic class, which outranks the socket's.
    pub tos: Option<u8>,
    pub rails: RailUse,
}

impl PathSource {
    pub fn read<O: Os>(self, fd: RawFd) -> PathOptions {
        let (level, tos, mtu) = match self.is_ipv6 {
            true => (IPPROTO_IPV6, IPV6_TCLASS, IPV6_MTU),
            false => (IPPROTO_IP, IP_TOS, IP_MTU),
        };
        let own = || Some(O::int_option(fd, level, tos) as u8 & !ECN).filter(|tos| *tos != 0);
        let ip_mtu = Some(O::int_option(fd, level, mtu).unsigned_abs()).filter(|mtu| *mtu != 0);
        PathOptions { tos: self.tos.or_else(own), ip_mtu, rails: self.rails }
    }
}
