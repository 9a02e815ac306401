//! From the greetings to a stream whose peer knows the connection's password.

use std::io::IoSlice;

use rsrust_lane::greeting::Greeting;
use rsrust_lane::resume::Token;
use rsrust_os::{Os, Stream};
use rsrust_proof::{Handshake, Password, Tokens, Transcript};
use rsrust_status::Failure;

use crate::greeting::{self, UNTRUSTED};
use crate::resources::Resources;
use crate::service::Request;

/// More than a whole handshake.
const LOOK_AHEAD: usize = 128;

pub fn greeting<O: Os>(request: &Request, resources: &Resources<O>) -> Result<Greeting, Failure> {
    let [_, server] = request.client_first(request.local, request.peer);
    greeting::own::<O>(resources.settings, server.port(), request.hint)
}

pub struct Proving<O: Os> {
    pub stream: Box<O::Stream>,
    /// Of resume records.
    pub token: Token,
    /// An event waits on the stream's channel.
    pub fired: bool,
    pub handshake: Handshake,
    transcript: Transcript,
}

impl<O: Os> Proving<O> {
    pub fn new(
        request: &Request,
        stream: Box<O::Stream>,
        own: Greeting,
        peer: Option<Greeting>,
    ) -> Result<Self, Failure> {
        let [own_pair, peer_pair] = stream.queue_pair_numbers();
        let greetings @ [listener, dialler] =
            request.client_first(own, greeting::agree(own, peer)?);
        let transcript = Transcript {
            addresses: request.client_first(request.local, request.peer),
            greetings,
            channel: request.client_first(own_pair, peer_pair),
        };
        let handshake = Handshake::new(request.role, greeting::random::<O, _>()?);
        Ok(Self { stream, token: dialler.token(&listener), fired: false, handshake, transcript })
    }

    pub fn supply(&mut self, password: Password, key: Option<&[u8]>) {
        let [_, servers] = &self.transcript.greetings;
        self.handshake.supply(password, servers, key);
    }

    /// Returns the tokens once it is done. The stream has then sent, confirmed and consumed equally
    /// many bytes, which the link relies on.
    pub fn advance(&mut self) -> Result<Option<Tokens>, Failure> {
        let Self { stream, fired, handshake, transcript, .. } = self;
        if std::mem::take(fired) {
            stream.drain_events();
        }
        stream.arm();
        let working = stream.pump();
        let mut input = [0; LOOK_AHEAD];
        let length = stream.peek(0, &mut input);
        let used = handshake.advance(&input[..length], transcript);
        // Even a rejected peer gets our proof, so that it too records why.
        handshake.mark_sent(stream.send(&[IoSlice::new(handshake.output())]));
        stream.flush();
        stream.consume(used.or(Err(UNTRUSTED))?);
        working.map(|()| handshake.outcome().filter(|_| stream.is_settled()))
    }
}
