//! Whether this kernel's sockets take `RWF_NOWAIT`.

use std::io::IoSliceMut;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::{ReadWriteFlags, preadv2};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::window::Window;
use crate::Errno;

/// Before Linux 6.4, a socket refuses `RWF_NOWAIT`. One of our own is asked, once.
pub fn sockets_take_nowait() -> bool {
    const UNKNOWN: u8 = 2;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN
        && let _window = Window::open()
        && let Ok(idle) =
            socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
    {
        let read =
            preadv2(idle, &mut [IoSliceMut::new(&mut [0])], u64::MAX, ReadWriteFlags::NOWAIT);
        ANSWER.store((read != Err(Errno::OPNOTSUPP)).into(), Relaxed);
    }
    ANSWER.load(Relaxed) != 0
}
