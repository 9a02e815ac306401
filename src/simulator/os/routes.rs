//! The model's network has no filters, and wraps no packets.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use rsrust_os::{Result, Routes};

use super::Sim;
use super::descriptors::on_file;
use crate::kernel::Kernel;

pub const MTU: i32 = 1500;

impl Routes for Sim {
    fn route_mtu(_: SocketAddr, _: SocketAddr, _: u32) -> Result<u32> {
        Ok(MTU.cast_unsigned())
    }

    fn original_destination(fd: RawFd, _: bool) -> Option<SocketAddr> {
        on_file("original_destination", fd, Kernel::original_destination).ok()
    }

    fn has_filter(_: RawFd) -> bool {
        false
    }
}
