//! Saved SYNs, looped packets and timestamps.

use std::ffi::c_int;
use std::os::fd::RawFd;

use rsrust_os::{Buffers, Headers, Result, Segment};

use super::Sim;
use super::descriptors::on_file;
use crate::machine::kernel;

impl Headers for Sim {
    fn keep_syns(_: RawFd) -> bool {
        kernel(|kernel| kernel.network.saves_syns || kernel.rng.bool())
    }

    fn take_syn(fd: RawFd) -> Option<Segment> {
        on_file("take_syn", fd, |kernel, file| Ok(kernel.socket(file)?.headers.syn.take())).ok()?
    }

    fn send_looped(fd: RawFd, from: &Buffers<'_>, limit: usize, _: c_int) -> Result<usize> {
        on_file("send_looped", fd, |kernel, file| kernel.send_looped(file, &from.to_vec(limit)))
    }

    fn take_looped(fd: RawFd) -> Result<Option<Segment>> {
        on_file("take_looped", fd, |kernel, file| kernel.take_looped(file).map(Some))
    }

    fn timestamp(fd: RawFd) -> Option<u32> {
        on_file("timestamp", fd, |kernel, file| Ok(kernel.timestamp(file))).ok()
    }

    fn timestamps_cover_ports() -> bool {
        kernel(|kernel| kernel.network.timestamps_cover_ports)
    }
}
