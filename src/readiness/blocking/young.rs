//! A young socket's sends and receives, each of which is the program's own call.

use rsrust_os::{Os, Result};
use rsrust_registry::{Locked, YoungGuard};
use rsrust_socket::Direction::{Received, Sent};

use super::call::{Call, Direction, abandon_read, abandon_write};
use crate::caller::Caller;

/// The socket has [begun](rsrust_socket::Young::begin) the call. It may mature before that ends.
#[inline(never)]
pub fn recv<O: Os>(
    caller: Caller<'_, O>,
    mut young: YoungGuard<'_, O>,
    consumes: bool,
    real: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let (registry, id) = (caller.registry, young.socket().id());
    drop(young);
    let received = O::outside(&|| _ = registry.with(id, |it| abandon_read(it.socket())), real);
    if let Some(mut young) = registry.find(id).and_then(Locked::if_young) {
        let len = received.unwrap_or(0);
        young.socket().end(registry.context(), Received, if consumes { len } else { 0 });
        return received;
    }
    O::on_spare_stack(|| Call::new(caller, id, Direction::In, 0).end_read(consumes, received))
}

/// As [`recv`].
#[inline(never)]
pub fn send<O: Os>(
    caller: Caller<'_, O>,
    mut young: YoungGuard<'_, O>,
    offered: usize,
    real: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let (registry, id) = (caller.registry, young.socket().id());
    drop(young);
    let sent = O::outside(&|| _ = registry.with(id, |it| abandon_write(it.socket())), real);
    let len = sent.unwrap_or(0);
    if let Some(mut young) = registry.find(id).and_then(Locked::if_young) {
        young.socket().end(registry.context(), Sent, len);
        return sent;
    }
    O::on_spare_stack(|| Call::new(caller, id, Direction::Out, 0).end_write(len, offered));
    sent
}
