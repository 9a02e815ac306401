//! From the greetings to a stream whose peer has proved who it is.

use std::io::IoSlice;

use rsrust_lane::greeting::{Greeting, Proof};
use rsrust_lane::resume::Token;
use rsrust_os::{Os, Stream};
use rsrust_proof::{Handshake, Opening, Transcript};
use rsrust_status::{Failure, Reason, Step};

use crate::resources::Resources;
use crate::service::Request;

const UNTRUSTED: Failure =
    Failure::new(Step::Authenticate, libc::EACCES).because(Reason::Untrusted);
/// More than a whole handshake.
const LOOK_AHEAD: usize = 128;

pub fn greeting<O: Os>(request: &Request, resources: &Resources<O>) -> Result<Greeting, Failure> {
    let proof = match resources.settings.secret() {
        Some(_) => Proof::Key,
        None if request.trusts_hosts => Proof::Optional,
        None => Proof::Opening,
    };
    let [_, server] = request.client_first(request.local, request.peer);
    Ok(Greeting { proof, server_port: server.port(), nonce: random::<O, _>()? })
}

/// The peer's greeting, and the proof that both ends will give.
pub fn agree(own: Greeting, peer: Option<Greeting>) -> Result<(Greeting, Proof), Failure> {
    let version = Failure::new(Step::Accept, libc::EPROTONOSUPPORT).because(Reason::Version);
    let peer = peer.ok_or(version)?;
    let refusal = if [own.proof, peer.proof].contains(&Proof::Key) { UNTRUSTED } else { version };
    Ok((peer, own.proof.with(peer.proof).ok_or(refusal)?))
}

pub struct Proving<O: Os> {
    pub stream: Box<O::Stream>,
    pub token: Token,
    /// An event waits on the stream's channel.
    pub fired: bool,
    /// `None` between hosts that trust each other's users.
    handshake: Option<Handshake>,
}

impl<O: Os> Proving<O> {
    pub fn new(
        request: &Request,
        resources: &Resources<O>,
        stream: Box<O::Stream>,
        own: Greeting,
        peer: Option<Greeting>,
    ) -> Result<Self, Failure> {
        let (peer, proof) = agree(own, peer)?;
        let [own_pair, peer_pair] = stream.queue_pair_numbers();
        let greetings @ [listener, dialler] = request.client_first(own, peer);
        let transcript = Transcript {
            addresses: request.client_first(request.local, request.peer),
            greetings,
            queue_pairs: request.client_first(own_pair, peer_pair),
        };
        let handshake = match (proof, resources.settings.secret()) {
            (_, Some(key)) => Some(Handshake::by_key(transcript, request.role, key)),
            (Proof::None, None) => None,
            (_, None) => Some(Handshake::by_opening(transcript, request.role, random::<O, _>()?)),
        };
        Ok(Self { stream, token: dialler.token(&listener), fired: false, handshake })
    }

    pub fn needs_opening(&self) -> bool {
        self.handshake.as_ref().is_some_and(Handshake::needs_opening)
    }

    pub fn has_shown_proof(&self) -> bool {
        self.handshake.as_ref().is_some_and(Handshake::has_shown_proof)
    }

    pub fn supply(&mut self, opening: Opening) {
        if let Some(handshake) = &mut self.handshake {
            handshake.supply(opening);
        }
        // A failure is final, so the next step will find it too.
        let _ = self.advance();
    }

    /// Returns whether it is done. The stream has then sent, confirmed and consumed equally many
    /// bytes, which the link relies on.
    pub fn advance(&mut self) -> Result<bool, Failure> {
        let Self { stream, fired, handshake: Some(handshake), .. } = self else { return Ok(true) };
        if std::mem::take(fired) {
            stream.drain_events();
        }
        stream.arm();
        let working = stream.pump();
        let mut input = [0; LOOK_AHEAD];
        let length = stream.peek(0, &mut input);
        let used = handshake.advance(&input[..length]);
        // Even a rejected peer gets our proof, so that it too records why.
        handshake.mark_sent(stream.send(&[IoSlice::new(handshake.output())]));
        stream.flush();
        stream.consume(used.or(Err(UNTRUSTED))?);
        working.map(|()| handshake.is_done() && stream.is_settled())
    }
}

fn random<O: Os, const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    O::random(&mut bytes)
        .map_err(|errno| Failure::new(Step::Authenticate, errno.raw_os_error()))?;
    Ok(bytes)
}
