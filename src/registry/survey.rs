//! What a socket's lane knows of its readiness, without the kernel.

use rsrust_os::Os;
use rsrust_socket::{Socket, Writable};

#[derive(Clone, Copy)]
pub struct Survey {
    pub readable: bool,
    pub writable: Writable,
    /// The kernel may have events for this socket.
    pub ask_kernel: bool,
}

/// For a wait of the program's. `None` if the socket has no lane. Writability is worked out only if
/// `writing`.
#[inline]
pub fn survey<O: Os>(socket: &mut Socket<O>, reading: bool, writing: bool) -> Option<Survey> {
    if !socket.has_lane() {
        return None;
    }
    // A wait before the lane may have been for a handshake, and says nothing of later ones.
    if reading {
        socket.waiting().note_seen();
    }
    socket.waiting().invite();
    let exact = socket.refresh_for_wait();
    let writable = if writing { socket.writer().writable() } else { Writable::AskKernel };
    let (readable, tcp) = (socket.reader().lane_is_readable(), socket.state().tcp());
    let ask_kernel = !exact || tcp.known > tcp.read || writing && writable == Writable::AskKernel;
    if !readable && !writing {
        socket.waiting().before_waiting();
    }
    Some(Survey { readable, writable, ask_kernel })
}
