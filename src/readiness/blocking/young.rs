//! A young socket's sends and receives, each of which is the program's own call.

use std::ffi::c_int;

use libc::{MSG_ERRQUEUE, MSG_OOB, MSG_PEEK, MSG_WAITALL};
use rsrust_os::{Os, Result};
use rsrust_socket::Direction::{Received, Sent};
use rsrust_socket::SocketId;

use super::call::{Call, Direction, TCP_PIECE, abandon_read, abandon_write};
use crate::caller::Caller;

/// Makes the call, unless the socket is mature or must mature first. It may do so before the call ends.
#[inline(always)]
pub fn recv<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    len: usize,
    flags: c_int,
    real: impl FnOnce() -> Result<usize>,
) -> Option<Result<usize>> {
    let (registry, consumes) = (caller.registry, flags & MSG_PEEK == 0);
    let is_whole = flags & MSG_WAITALL == 0 || len <= TCP_PIECE;
    (is_whole && flags & (MSG_OOB | MSG_ERRQUEUE) == 0).then_some(())?;
    registry.find_young(id)?.socket().begin(registry.context(), Received).then_some(())?;
    let received = O::outside(&|| _ = registry.with(id, |it| abandon_read(it.socket())), real);
    let Some(mut young) = registry.find_young(id) else {
        let end = || Call::new(caller, id, Direction::In, 0).end_read(consumes, received);
        return Some(O::on_spare_stack(end));
    };
    let len = received.unwrap_or(0);
    young.socket().end(registry.context(), Received, if consumes { len } else { 0 });
    Some(received)
}

/// As [`recv`].
#[inline(always)]
pub fn send<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    offered: usize,
    real: impl FnOnce() -> Result<usize>,
) -> Option<Result<usize>> {
    let registry = caller.registry;
    (offered <= TCP_PIECE).then_some(())?;
    registry.find_young(id)?.socket().begin(registry.context(), Sent).then_some(())?;
    let sent = O::outside(&|| _ = registry.with(id, |it| abandon_write(it.socket())), real);
    let len = sent.unwrap_or(0);
    match registry.find_young(id) {
        Some(mut young) => young.socket().end(registry.context(), Sent, len),
        None => {
            O::on_spare_stack(|| Call::new(caller, id, Direction::Out, 0).end_write(len, offered))
        }
    }
    Some(sent)
}
