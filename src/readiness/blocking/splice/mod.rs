//! splice. On a lane its bytes pass through a buffer of ours, unless they can go from the pipe
//! straight into shared memory.
//!
//! Neither a pipe nor a socket takes bytes back. So a call waits until both ends are ready, and then
//! moves its bytes in one step, under the connection's lock.

mod from_pipe;
mod to_pipe;

use std::os::fd::RawFd;

use libc::pollfd;
use rsrust_os::time::NEVER;
use rsrust_os::{Errno, Os, Result};
use rsrust_registry::Registry;
use rustix::fs::OFlags;

pub use self::from_pipe::from_pipe;
pub use self::to_pipe::to_pipe;
use super::call::Call;

pub(super) const PAGE: usize = 4096;

/// What a call is asked to move.
#[derive(Clone, Copy)]
pub struct Splice {
    pub socket: RawFd,
    pub pipe: RawFd,
    pub len: usize,
    /// It must not wait for the pipe.
    pub hurry: bool,
}

/// The program's kind of call, with these arguments.
pub type Real<'a> = &'a dyn Fn(Splice) -> Result<usize>;

/// Whether the kernel might move bytes out of `pipe`, if it is to be `read`, or else into it. Any
/// other call is left to the kernel, which names the error.
pub fn may_move<O: Os>(registry: &Registry<O>, pipe: RawFd, read: bool, len: usize) -> bool {
    let ask = || {
        let (flags, wrong) =
            (O::status_flags(pipe), if read { OFlags::WRONLY } else { OFlags::RDONLY });
        flags & OFlags::ACCMODE != wrong && !flags.contains(OFlags::PATH) && O::is_pipe(pipe)
    };
    (1..=isize::MAX as usize).contains(&len) && registry.table().is_pipe_end(pipe, read, ask)
}

/// Sleeps until the pipe may have one of these events, or fails as the kernel's wait for it would.
fn await_pipe<O: Os>(call: &mut Call<'_, O>, events: i16, hurry: bool) -> Result<()> {
    if hurry || O::status_flags(call.file()?).contains(OFlags::NONBLOCK) {
        return Err(Errno::AGAIN);
    }
    match sleep_on_pipe(call, events) {
        Err(Errno::INTR) if O::handlers_restart() => Ok(()),
        slept => slept,
    }
}

fn sleep_on_pipe<O: Os>(call: &mut Call<'_, O>, events: i16) -> Result<()> {
    call.hold()?.make_copy(call.caller.registry);
    let mut entry = [pollfd { fd: call.file()?, events, revents: 0 }];
    let sleep = |undo: &dyn Fn()| O::sleep(undo, || O::blocking_poll(&mut entry, NEVER, None));
    call.unlocked(|_| (), sleep).map(drop).or(Err(Errno::INTR))
}

pub(super) fn resize(buffer: &mut Vec<u8>, len: usize) -> Result<()> {
    buffer.try_reserve(len.saturating_sub(buffer.len())).or(Err(Errno::NOMEM))?;
    buffer.resize(len, 0);
    Ok(())
}
