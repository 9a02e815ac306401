//! The record by which a listener's holders know an accepted socket for one of our bridges.
//!
//! An entry is its state, the address that the bridge connects from, and the stream's [`Ends`]. The
//! state is 0 while it is free, and otherwise twice the time of the arrival, plus one once it is whole.

use std::net::SocketAddr;

use rsrust_os::{Errno, Os, Result, Words};

use crate::address::{address_from_words, address_to_words};
use crate::service::{Arrivals, Ends};
use crate::timers::STOCK_ARRIVAL;

const ENTRIES: usize = 32;
const ENTRY: usize = 16;
pub const WORDS: usize = ENTRIES * ENTRY;
const WHOLE: u64 = 1;

/// Each entry's state and first word.
fn states<O: Os>(arrivals: &Arrivals<O>) -> impl Iterator<Item = (u64, usize)> {
    (0..WORDS).step_by(ENTRY).map(|at| (arrivals.load(at), at))
}

pub fn announce<O: Os>(arrivals: &Arrivals<O>, source: SocketAddr, ends: Ends) -> Result<()> {
    let now = O::now();
    let is_free = |(state, _): &(u64, usize)| *state == 0 || now >= state / 2 + STOCK_ARRIVAL;
    let (state, at) = states::<O>(arrivals).min().filter(is_free).ok_or(Errno::NOBUFS)?;
    if !arrivals.replace(at, state, 2 * now) {
        return Err(Errno::NOBUFS);
    }
    let [source, local, peer] = [source, ends.local, ends.peer].map(address_to_words);
    let device = std::array::from_fn(|word| u64::from_ne_bytes(ends.device.as_chunks().0[word]));
    let parts = [source, local, peer, device, [ends.ring_size as u64, 0, 0]];
    for (index, word) in (at + 1..).zip(parts.as_flattened()) {
        arrivals.store(index, *word);
    }
    arrivals.store(at, 2 * now + WHOLE);
    Ok(())
}

pub fn take<O: Os>(arrivals: &Arrivals<O>, from: SocketAddr) -> Option<Ends> {
    states::<O>(arrivals).filter(|(state, _)| state & WHOLE != 0).find_map(|(state, at)| {
        let [source, local, peer, device, [ring_size, ..]]: [[u64; 3]; 5] =
            std::array::from_fn(|part| {
                std::array::from_fn(|word| arrivals.load(at + 1 + 3 * part + word))
            });
        let device = device.map(u64::to_ne_bytes);
        let ends = Ends {
            local: address_from_words(local),
            peer: address_from_words(peer),
            ring_size: ring_size as usize,
            device: std::array::from_fn(|byte| device.as_flattened()[byte]),
        };
        (address_from_words(source) == from && arrivals.replace(at, state, 0)).then_some(ends)
    })
}
