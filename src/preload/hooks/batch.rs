//! sendmmsg and recvmmsg are a call for each message, all on the socket that they began with.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use rsrust_readiness::blocking;
use rsrust_socket::SocketId;

use super::{int_outcome, transfer, with_process};
use crate::table;

thread_local! {
    /// The descriptor of ours by which this thread goes on, once the program's has been closed.
    static COPY: Cell<Option<(c_int, SocketId)>> = const { Cell::new(None) };
}

/// Runs `calls`, which must ask for the socket's number before each.
pub fn hold(fd: c_int, count: c_uint, calls: impl Fn(&dyn Fn() -> c_int) -> c_int) -> c_int {
    if count < 2 {
        return calls(&|| fd);
    }
    // This may be a signal handler, in the midst of another batch.
    let outer = COPY.get();
    let result = transfer(
        fd,
        || calls(&|| fd) as isize,
        |caller, id| blocking::batch(caller, id, || int_outcome(calls(&|| number(fd, id)))),
    );
    COPY.set(outer);
    result as c_int
}

fn number(fd: c_int, id: SocketId) -> c_int {
    if table::socket(fd) == Some(id) {
        return fd;
    }
    let copy = with_process(|process| process.with(id, |conn| conn.copy())?).flatten();
    COPY.set(copy.map(|copy| (copy, id)));
    copy.unwrap_or(-1)
}

/// For a number that the table does not know.
#[inline]
pub fn socket(fd: c_int) -> Option<SocketId> {
    if table::is_hidden(fd) { copied(fd) } else { None }
}

#[cold]
#[inline(never)]
fn copied(fd: c_int) -> Option<SocketId> {
    COPY.get().filter(|(copy, _)| *copy == fd).map(|(_, id)| id)
}
