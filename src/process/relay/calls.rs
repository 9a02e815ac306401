//! The relay's side of a [`Request`] from a holder that has the library.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

use libc::{POLLIN, pollfd};
use rsrust_lanes::timers::RELAY_START;
use rsrust_os::time::{NEVER, Nanos, SECOND};
use rsrust_os::{Errno, Exposed, Os};
use rsrust_socket::relay::{Request, encode_addresses};
use rsrust_status::Reason;

/// A call that is answered once the relay has passed on this many bytes, which its maker had sent.
struct Waiting<O: Os> {
    call: Exposed<O, O::Transient>,
    request: Request,
    sent: i64,
}

pub struct Calls<O: Os> {
    real: RawFd,
    inner: RawFd,
    /// Of the relay's end, and of the stand-in. A lane's rendezvous would have them the other way.
    addresses: (SocketAddr, SocketAddr),
    listener: Exposed<O, O::Transient>,
    waiting: Option<Waiting<O>>,
    /// Nobody else has the real socket. It is remembered, as the search may outlast a caller's patience.
    is_sole_holder: bool,
}

impl<O: Os> Calls<O> {
    pub fn open([real, inner]: [RawFd; 2]) -> Option<Self> {
        let addresses = O::addresses(inner).ok()?;
        let listener = O::listen(addresses.0, addresses.1).ok()?;
        // Its starter calls to see that it listens, and could not tell a relay that had ended already.
        wait::<O>(listener.as_raw_fd(), RELAY_START);
        Some(Self { real, inner, addresses, listener, waiting: None, is_sole_holder: false })
    }

    pub fn awaits(&self) -> pollfd {
        readable(self.listener.as_raw_fd())
    }

    pub fn answer(&mut self) {
        let Some(waiting) = self.take_call() else { return };
        if waiting.request != Request::Addresses {
            self.waiting = Some(waiting);
        } else if let (Ok(local), Ok(peer)) =
            (O::local_address(self.real), O::accepted_from(self.real))
        {
            let _ = O::put(waiting.call.as_raw_fd(), &encode_addresses(local, peer));
        }
    }

    fn take_call(&self) -> Option<Waiting<O>> {
        let call = O::answer(self.listener.as_raw_fd()).ok()??;
        if !O::is_from_maker(call.as_raw_fd(), self.inner) {
            return None;
        }
        wait::<O>(call.as_raw_fd(), SECOND);
        let (label, shown) = O::receive_descriptor(call.as_raw_fd(), false).ok()?;
        let (ours, theirs) = self.addresses;
        if O::addresses(shown.as_raw_fd()) != Ok((theirs, ours)) {
            return None;
        }
        // Too high a count would never be reached.
        let shown = shown.as_raw_fd();
        let counts = O::exact_counts(shown).or_else(|| O::counts(shown).ok())?;
        // Less its SYN.
        let sent = counts.written.end() - 1;
        Some(Waiting { call, request: Request::from_label(label)?, sent })
    }

    pub fn is_recalled(&self) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| waiting.request == Request::Recall)
    }

    /// The real socket cannot be given back now, so nobody should wait for that.
    pub fn refuse(&mut self) {
        self.waiting = None;
    }

    /// Call when the relay holds no byte for the real socket. Returns a call whose bytes are all there.
    pub fn take_due(&mut self) -> Option<(Request, impl AsRawFd + use<O>)> {
        let is_passed_on = |sent| O::counts(self.inner).is_ok_and(|it| *it.read.start() >= sent);
        let waiting = self.waiting.take_if(|waiting| is_passed_on(waiting.sent))?;
        Some((waiting.request, waiting.call))
    }

    /// Offers the real socket, and the bytes from it that are `held` here. The holder takes them with
    /// one byte, or hangs up.
    pub fn give_back(&mut self, call: RawFd, held: &[u8]) -> bool {
        // A relative of the first holder may not have taken the stand-in yet.
        let census = (&mut O::Census::default(), NEVER);
        self.is_sole_holder =
            self.is_sole_holder || O::is_sole_holder(self.real, 1..=1, &|_| false, census);
        if !self.is_sole_holder || self.offer(call, held).is_none() {
            return false;
        }
        wait::<O>(call, NEVER);
        O::peek(call, &mut [0]) == Ok(1)
    }

    fn offer(&self, call: RawFd, held: &[u8]) -> Option<()> {
        let written = O::exact_counts(self.inner)?.written.end().cast_unsigned();
        O::send_descriptor(call, written, self.real).ok()?;
        O::put(call, &[&[0], held].concat()).ok().map(drop)
    }
}

/// Call before the socket is handed on, and without its lock. A new holder that found nobody there
/// would take the stand-in for an ordinary connection.
pub fn await_listener<O: Os>(stand_in: RawFd) {
    let Ok((theirs, ours)) = O::addresses(stand_in) else { return };
    let is_absent = || O::dial(ours, theirs).is_err_and(|it| it.reason == Reason::PlainPeer);
    O::wait_until(RELAY_START, || O::poll_now(stand_in, libc::POLLRDHUP) != 0 || !is_absent());
}

fn readable(fd: RawFd) -> pollfd {
    pollfd { fd, events: POLLIN, revents: 0 }
}

fn wait<O: Os>(fd: RawFd, span: Nanos) {
    while O::poll(&mut [readable(fd)], span) == Err(Errno::INTR) {}
}
