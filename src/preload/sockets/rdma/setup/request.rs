//! What a connection asks of the set-up.

use std::net::SocketAddr;

use rsrust_rdma::PathOptions;
use rsrust_status::Role;

use super::rings::Traffic;
use crate::sockets::connection::Handle;

#[derive(Clone, Copy)]
pub struct Request {
    pub handle: Handle,
    pub role: Role,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// Dial again for a while if nobody listens yet.
    pub persistent: bool,
    /// This connection has had a lane, so silence means a broken link and not a plain host.
    pub proven: bool,
    pub required: bool,
    /// With no key, take a peer that proves nothing.
    pub trusts_hosts: bool,
    pub traffic: Traffic,
    pub path: PathOptions,
}

impl Request {
    pub(super) fn client_first<T>(&self, own: T, peer: T) -> [T; 2] {
        if self.role == Role::Client { [own, peer] } else { [peer, own] }
    }
}
