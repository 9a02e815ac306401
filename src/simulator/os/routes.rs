//! The model's network has no filters, and wraps no packets.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use rsrust_os::{Result, Routes};

use super::Sim;

pub const MTU: i32 = 1500;

impl Routes for Sim {
    fn route_mtu(_: SocketAddr, _: SocketAddr, _: u32) -> Result<u32> {
        Ok(MTU.cast_unsigned())
    }

    fn original_destination(_: RawFd, _: bool) -> Option<SocketAddr> {
        None
    }

    fn has_filter(_: RawFd) -> bool {
        false
    }
}
