//! What the holder of a stand-in can ask of its relay. Showing the stand-in proves that it holds that.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

use libc::{POLLIN, pollfd};
use rsrust_lanes::timers::{LAST_RELAY_FLUSH, LAST_RELAY_OFFER, RELAY_ANSWER, RELAY_FLUSH};
use rsrust_lanes::{address_from_words, address_to_words};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Errno, Exposed, Os, Result};
use rsrust_status::{Reason, Role};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    /// For the real socket's addresses.
    Addresses = 1,
    /// To hang up once all that the holder has sent is passed on. The relay may not outlive that holder
    /// for long, as in a container.
    Flush,
    /// For the real socket, once all that the holder has sent is passed on. The answer is that socket,
    /// labelled with the count of bytes written to the stand-in, and then a message: a zero, and the
    /// bytes that the relay still has.
    Recall,
}

/// The most that a relay holds of one direction, once its backlog has gone.
pub const BUFFER: usize = 16 << 10;

/// All that a holder needs to go on without its relay.
pub(crate) struct Offer<O: Os> {
    pub real: O::Transient,
    pub role: Role,
    written: i64,
    held: Vec<u8>,
}

impl Request {
    pub fn from_label(label: u64) -> Option<Self> {
        [Self::Recall, Self::Addresses, Self::Flush].into_iter().find(|it| *it as u64 == label)
    }
}

pub fn encode_addresses(local: SocketAddr, peer: SocketAddr) -> Vec<u8> {
    [local, peer].into_iter().flat_map(address_to_words).flat_map(u64::to_ne_bytes).collect()
}

pub struct RelayCall<O: Os> {
    socket: Exposed<O, O::Transient>,
    stand_in: RawFd,
}

impl<O: Os> RelayCall<O> {
    /// Fails with ENOENT if it is certain that `stand_in` leads to no relay.
    pub fn dial(stand_in: RawFd) -> Result<Self> {
        let (local, peer) = O::addresses(stand_in)?;
        match O::dial(peer, local) {
            Ok(socket) if O::is_from_maker(socket.as_raw_fd(), stand_in) => {
                Ok(Self { socket, stand_in })
            }
            Err(failure) if failure.reason == Reason::PlainPeer => Err(Errno::NOENT),
            _ => Err(Errno::AGAIN),
        }
    }

    fn ask(&self, request: Request, patience: Nanos) -> Option<RawFd> {
        let (call, deadline) = (self.socket.as_raw_fd(), O::after(patience));
        O::send_descriptor(call, request as u64, self.stand_in).ok()?;
        await_bytes::<O>(call, deadline);
        Some(call)
    }

    pub fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        let mut bytes = [0; 48];
        let len = O::peek(self.ask(Request::Addresses, RELAY_ANSWER)?, &mut bytes).ok()?;
        let words = bytes.as_chunks().0;
        let [local, peer] =
            [0, 3].map(|at| std::array::from_fn(|it| u64::from_ne_bytes(words[at + it])));
        (len == bytes.len()).then(|| (address_from_words(local), address_from_words(peer)))
    }

    pub fn flush(&self) {
        self.ask(Request::Flush, if O::process_id() == 1 { LAST_RELAY_FLUSH } else { RELAY_FLUSH });
    }

    /// The relay goes on with it until [`Self::accept_offer`]. Fails with EAGAIN if it has not answered.
    pub(crate) fn ask_for_socket(&self, patience: Nanos) -> Result<Offer<O>> {
        let deadline = O::after(patience);
        let call = self.ask(Request::Recall, patience).ok_or(Errno::PIPE)?;
        let (written, real) = O::receive_descriptor(call, false)?;
        let role = O::established_as(real.as_raw_fd()).ok_or(Errno::NOTCONN)?;
        let mut held = Vec::new();
        held.try_reserve_exact(1 + BUFFER).or(Err(Errno::NOMEM))?;
        held.resize(1 + BUFFER, 0);
        await_bytes::<O>(call, deadline);
        // If it were left unread, our close would show the relay an error in place of our answer.
        let len = Buffers::over(&mut held, |into| O::take(call, into, 1 + BUFFER))?;
        let len = len.checked_sub(1).ok_or(Errno::PIPE)?;
        held.remove(0);
        held.truncate(len);
        Ok(Offer { real, role, written: written.cast_signed(), held })
    }

    /// For a call that has had no answer in time. Returns how much longer that took, if it came at all.
    pub fn measure_delay(self) -> Option<Nanos> {
        let (call, start) = (self.socket.as_raw_fd(), O::now());
        await_bytes::<O>(call, start + LAST_RELAY_OFFER);
        Some(O::now() - start).filter(|_| O::poll_now(call, POLLIN) != 0)
    }

    pub fn accept_offer(&self) -> bool {
        O::put(self.socket.as_raw_fd(), &[0]).is_ok()
    }

    /// What was on its way from the real socket when the relay gave that back. Only the kernel is
    /// waited for, so a relay that is stopped holds nobody up.
    pub(crate) fn last_bytes(&self, offer: &Offer<O>) -> Result<Vec<u8>> {
        const PIECE: usize = 64 << 10;
        let (fd, mut bytes, deadline) = (self.stand_in, Vec::new(), O::after(RELAY_ANSWER));
        loop {
            let start = bytes.len();
            bytes.try_reserve(PIECE).or(Err(Errno::NOMEM))?;
            bytes.resize(start + PIECE, 0);
            let have_all_come = O::counts(fd)?.received >= offer.written;
            let taken = Buffers::over(&mut bytes[start..], |into| O::take(fd, into, PIECE));
            bytes.truncate(start + taken.unwrap_or(0));
            match taken {
                Ok(0) => break,
                Err(Errno::AGAIN) if have_all_come => break,
                Err(Errno::AGAIN) if O::until(deadline) > 0 => await_bytes::<O>(fd, deadline),
                taken => _ = taken?,
            }
        }
        // There is room for a piece.
        bytes.extend_from_slice(&offer.held);
        Ok(bytes)
    }
}

fn await_bytes<O: Os>(fd: RawFd, deadline: Nanos) {
    let mut entry = [pollfd { fd, events: POLLIN, revents: 0 }];
    while O::poll(&mut entry, O::until(deadline)) == Err(Errno::INTR) {}
}
