//! How two ends meet in one network namespace, where the kernel says who owns each socket.
//!
//! Its table lists sockets by their addresses. Those are exact unless it tracks the connection: then
//! NAT may have changed them, and the lane's challenge must settle that.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use rsrust_lane::claim::{self, Claim};
use rsrust_os::time::Nanos;
use rsrust_os::{Caller, Exposed, Os};
use rsrust_status::Failure;

use super::setup::{self, NO_ANSWER, Prepared};
use crate::budget::Budget;
use crate::challenge::{Challenge, Evidence, Grounds};
use crate::greeting::{self, OTHER_VERSION, UNTRUSTED};
use crate::identity::{CROSSED, NO_HEADERS, Sender, UNPROVEN};
use crate::state::StreamState;
use crate::timers::SHM_LISTENER_LIFE;

/// A connection, as one end sees it.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// Where the client meant to connect, if the kernel tracks the connection.
    pub meant: Option<SocketAddr>,
}

/// The client's part.
pub struct Listener<O: Os> {
    socket: Exposed<O, O::Hidden>,
    /// A call whose offer has not come yet.
    call: Option<Exposed<O, O::Hidden>>,
    since: Nanos,
}

impl<O: Os> Listener<O> {
    pub fn open(Addresses { local, peer, .. }: Addresses, now: Nanos) -> Result<Self, Failure> {
        Ok(Self { socket: O::listen(local, peer)?.hide()?, call: None, since: now })
    }

    pub fn poll(
        &mut self,
        addresses: Addresses,
        state: &mut StreamState,
        now: Nanos,
        budget: &Budget,
    ) -> Result<Option<Prepared<O>>, Failure> {
        if self.call.is_none() {
            self.call = O::answer(self.socket.as_raw_fd())?.map(Exposed::hide).transpose()?;
        }
        let (call, mut message) = (self.call.as_ref().map(AsRawFd::as_raw_fd), [0; claim::LONGEST]);
        let peeked = call.map(|call| O::peek_call(call, &mut message)).transpose()?.flatten();
        let Some((call, (len, _))) = call.zip(peeked) else {
            return if now - self.since > SHM_LISTENER_LIFE { Err(NO_ANSWER) } else { Ok(None) };
        };

        let (claim, Addresses { local, peer, meant }) = (Claim::decode(&message[..len]), addresses);
        let is_elsewhere = |it: &SocketAddr| (it.ip(), it.port()) != (peer.ip(), peer.port());
        let elsewhere = claim.map(|claim| claim.server).filter(is_elsewhere);
        let server = elsewhere.unwrap_or(peer);
        let is_trusted = O::vouch(call, local, server)? == Caller::Trusted;
        if elsewhere.is_some() && meant.is_none() {
            return Err(UNTRUSTED);
        } else if elsewhere.is_some() && !is_trusted {
            // Anyone can own a socket that names us as its peer. Our packets must be seen to go there.
            match state.identity.leaves_with([local, server]) {
                Some(true) => {}
                Some(false) => return Err(UNTRUSTED),
                None if !state.identity.can_probe() => return Err(NO_HEADERS),
                None if now - self.since > SHM_LISTENER_LIFE => return Err(UNPROVEN),
                None => {
                    state.identity.ask_for_probe();
                    return Ok(None);
                }
            }
        }
        let syn_timestamp = claim.ok_or(OTHER_VERSION)?.syn_timestamp;
        let evidence = match state.identity.sender_of::<O>(state.fd, syn_timestamp) {
            Sender::Another => return Err(CROSSED),
            _ if meant.is_none() => Evidence::Own,
            Sender::Alike if O::timestamps_cover_ports() => Evidence::Hearsay,
            _ => Evidence::None,
        };
        if is_trusted && evidence == Evidence::Hearsay {
            // A later lane's peer may have dropped its privileges, and a bulk sender cannot probe.
            state.identity.note_addresses([local, server]);
        }
        let challenge =
            challenge::<O>(Grounds::Owner { addresses: [local, server], is_trusted, evidence })?;
        setup::accept_offer(O::take_offer(call)?, challenge, budget).map(Some)
    }
}

/// The server's part. The reason is `PlainPeer` while nobody listens.
pub fn dial<O: Os>(
    Addresses { local, peer, meant }: Addresses,
    state: &mut StreamState,
    now: Nanos,
    budget: &Budget,
) -> Result<Prepared<O>, Failure> {
    let server = meant.unwrap_or(local);
    let call = O::dial(peer, server)?;
    let is_trusted = O::vouch(call.as_raw_fd(), server, peer)? == Caller::Trusted;
    let evidence = if meant.is_none() { Evidence::Own } else { Evidence::None };
    let challenge =
        challenge::<O>(Grounds::Owner { addresses: [server, peer], is_trusted, evidence })?;
    let claim = Claim { server: local, syn_timestamp: state.identity.syn_timestamp::<O>(state.fd) };
    setup::prepare_offer((call, claim), challenge, now, budget)
}

/// We choose the token that we will expect, or a stranger could name one that the stream has anyway.
fn challenge<O: Os>(grounds: Grounds) -> Result<Challenge, Failure> {
    Ok(Challenge::new(greeting::random::<O, _>()?, grounds))
}
