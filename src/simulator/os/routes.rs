//! The model's network has no filters, and wraps no packets.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use rsrust_os::{Egress, Result, Routes};

use super::Sim;
use super::descriptors::on_file;
use crate::kernel::Kernel;

pub const MTU: i32 = 1500;

impl Routes for Sim {
    fn egress(_: SocketAddr, _: SocketAddr, _: u32) -> Result<Egress> {
        Ok(Egress { mtu: MTU.cast_unsigned(), is_plain: true })
    }

    fn original_destination(fd: RawFd, _: bool) -> Option<SocketAddr> {
        on_file("original_destination", fd, Kernel::original_destination).ok()
    }

    fn has_filter(_: RawFd) -> bool {
        false
    }
}
