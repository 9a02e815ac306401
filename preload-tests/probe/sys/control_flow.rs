//! Calls that return twice or unwind, and so must be made from C.

use std::ffi::{CStr, c_char, c_int};

use super::{Child, Fd};

/// Matches `enum blocking_call` in control_flow.c.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub enum BlockingCall {
    Recv,
    Read,
    Poll,
    Select,
    EpollWait,
    Send,
}

impl BlockingCall {
    pub const READERS: [Self; 5] =
        [Self::Recv, Self::Read, Self::Poll, Self::Select, Self::EpollWait];
}

#[link(name = "control_flow", kind = "static")]
unsafe extern "C" {
    /// Returns whether the thread ended as cancelled, with its clean-up handler run.
    pub safe fn cancel_thread_in(call: BlockingCall, fd: c_int) -> bool;
    /// Returns whether a thread with a cancellation pending was cancelled on entering `recv`.
    pub safe fn cancel_thread_before_recv(fd: c_int) -> bool;
    /// Returns whether a signal handler left the call by `siglongjmp`.
    pub safe fn jump_out_of(call: BlockingCall, fd: c_int) -> bool;
    fn vfork_shell(script: *const c_char, fd: c_int, pass_as_stdio: bool) -> c_int;
    safe fn vfork_gated(announcer: c_int, gate: c_int) -> c_int;
}

/// The child closes `socket` and runs the script.
pub fn vfork_closing(script: &CStr, socket: Fd) -> Child {
    Child(call!(vfork_shell(script.as_ptr(), socket.0, false)).unwrap() as c_int)
}

/// The child runs the script with `socket` as its input and output.
pub fn vfork_passing(script: &CStr, socket: Fd) -> Child {
    Child(call!(vfork_shell(script.as_ptr(), socket.0, true)).unwrap() as c_int)
}

/// The child writes a byte to `announcer`, and execs only once it has read one from `gate`.
pub fn vfork_slowly(announcer: Fd, gate: Fd) -> Child {
    Child(vfork_gated(announcer.0, gate.0))
}
