//! The record by which a listener's holders know an accepted socket for one of our bridges.

use std::net::SocketAddr;

use rsrust_os::time::{Nanos, SECOND};
use rsrust_os::{Cells, Errno, Os, Result};

use crate::service::{Arrivals, Ends};

/// An arrival that has not been accepted in this time may lose its place to a new one: whoever
/// accepted it may not have had the library.
const PATIENCE: Nanos = 2 * SECOND;

pub fn announce<O: Os>(arrivals: &Arrivals<O>, source: SocketAddr, ends: Ends) -> Result<()> {
    let now = O::now();
    arrivals.update(0, |all| {
        let oldest = all.iter_mut().min_by_key(|one| one.map(|(_, since, _)| since));
        let free = oldest.filter(|one| one.is_none_or(|(_, since, _)| now >= since + PATIENCE));
        *free.ok_or(Errno::NOBUFS)? = Some((source, now, ends));
        Ok(())
    })
}

pub fn take<O: Os>(arrivals: &Arrivals<O>, from: SocketAddr) -> Option<Ends> {
    let is_it = |(source, ..): &mut (SocketAddr, Nanos, Ends)| *source == from;
    let (.., ends) = arrivals.update(0, |all| all.iter_mut().find_map(|one| one.take_if(is_it)))?;
    Some(ends)
}
