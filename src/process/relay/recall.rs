//! The relay's side of giving the real socket back, to a holder that has the library.
//!
//! The holder calls and shows the stand-in. Once all that it has sent is passed on, the relay offers
//! the real socket. The holder takes it with one byte, or hangs up.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

use libc::{POLLIN, pollfd};
use rsrust_os::time::{NEVER, Nanos, SECOND};
use rsrust_os::{Exposed, Os};
use rsrust_status::Reason;

pub struct Recalls<O: Os> {
    /// Of the relay's end, and of the stand-in. A lane's rendezvous would have them the other way.
    addresses: (SocketAddr, SocketAddr),
    listener: Exposed<O, O::Transient>,
    /// A call, and how many bytes its maker had sent.
    waiting: Option<(Exposed<O, O::Transient>, i64)>,
    /// Nobody else has the real socket. It is remembered, as the search may outlast a caller's patience.
    is_sole_holder: bool,
}

impl<O: Os> Recalls<O> {
    pub fn open(inner: RawFd) -> Option<Self> {
        let addresses = O::addresses(inner).ok()?;
        let listener = O::listen(addresses.0, addresses.1).ok()?;
        Some(Self { addresses, listener, waiting: None, is_sole_holder: false })
    }

    pub fn awaits(&self) -> pollfd {
        readable(self.listener.as_raw_fd())
    }

    pub fn answer(&mut self) {
        let (ours, theirs) = self.addresses;
        let call = O::answer(self.listener.as_raw_fd()).ok().flatten();
        self.waiting = call.and_then(|call| {
            O::vouch(call.as_raw_fd(), ours, theirs).ok()?;
            wait::<O>(call.as_raw_fd(), SECOND);
            let (_, shown) = O::receive_descriptor(call.as_raw_fd(), false).ok()?;
            (O::addresses(shown.as_raw_fd()) == Ok((theirs, ours))).then_some(())?;
            // Less its SYN.
            Some((call, O::counts(shown.as_raw_fd()).ok()?.written.end() - 1))
        });
    }

    /// Spares a caller its wait for an offer.
    pub fn refuse(&mut self) {
        self.waiting = None;
    }

    /// Call when the relay holds no byte for the real socket. Returns whether that was taken.
    pub fn offer(&mut self, [real, inner]: [RawFd; 2]) -> bool {
        let is_passed_on = |sent| O::counts(inner).is_ok_and(|counts| *counts.read.start() >= sent);
        let Some((call, _)) = self.waiting.take_if(|(_, sent)| is_passed_on(*sent)) else {
            return false;
        };
        let call = call.as_raw_fd();
        // A relative of the first holder may not have taken the stand-in yet.
        let census = (&mut O::Census::default(), NEVER);
        self.is_sole_holder = self.is_sole_holder || O::is_sole_holder(real, 1, &|_| false, census);
        self.is_sole_holder && O::send_descriptor(call, 0, real).is_ok() && {
            wait::<O>(call, NEVER);
            O::peek(call, &mut [0]) == Ok(1)
        }
    }
}

/// A holder that found nobody there would take the stand-in for an ordinary connection.
pub fn await_listener<O: Os>(stand_in: RawFd) {
    let Ok((theirs, ours)) = O::addresses(stand_in) else { return };
    let is_absent = || O::dial(ours, theirs).is_err_and(|it| it.reason == Reason::PlainPeer);
    O::wait_until(SECOND / 10, || O::poll_now(stand_in, libc::POLLRDHUP) != 0 || !is_absent());
}

fn readable(fd: RawFd) -> pollfd {
    pollfd { fd, events: POLLIN, revents: 0 }
}

fn wait<O: Os>(fd: RawFd, span: Nanos) {
    while O::poll(&mut [readable(fd)], span) == Err(rsrust_os::Errno::INTR) {}
}
