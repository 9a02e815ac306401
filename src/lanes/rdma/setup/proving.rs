//! From an offer that has been taken up to a substream whose peer knows the connection's password.

use std::net::Ipv4Addr;

use rsrust_lane::greeting::{Greeting, SIZE};
use rsrust_lane::link::Windows;
use rsrust_lane::resume::Token;
use rsrust_os::Os;
use rsrust_proof::{Handshake, Password, Tokens, Transcript};
use rsrust_status::{Failure, Reason, Role};

use crate::greeting::{self, OTHER_VERSION, UNTRUSTED};
use crate::rdma::link::Substream;
use crate::resources::Resources;
use crate::service::Request;

/// As far as TCP lets a send buffer grow.
const WINDOW: usize = 4 << 20;
/// More than a whole handshake.
const LONGEST_INPUT: usize = 128;

pub fn greeting<O: Os>(request: &Request, resources: &Resources<O>) -> Result<Greeting, Failure> {
    let [_, server_port] = request.ports();
    greeting::own::<O>(resources.settings, server_port, request.hint)
}

pub struct Proving<O: Os> {
    pub stream: Substream<O>,
    own: Greeting,
    /// The most that this end allows.
    windows: Windows,
    has_greeted: bool,
    input: Vec<u8>,
    /// Once the peer's greeting has come.
    transcript: Option<Transcript>,
    password: Option<Password>,
    key: Option<&'static [u8]>,
    handshake: Handshake,
}

impl<O: Os> Proving<O> {
    /// A client's `input` has the server's greeting.
    pub fn new(
        request: &Request,
        resources: &Resources<O>,
        mut stream: Substream<O>,
        input: Vec<u8>,
    ) -> Result<Self, Failure> {
        let (most, bounds) = (resources.settings.ring_size.unwrap_or(WINDOW), request.bounds);
        stream.set_prompt(true);
        let mut proving = Self {
            stream,
            own: greeting(request, resources)?,
            windows: Windows {
                outgoing: most.min(bounds.outgoing),
                incoming: most.min(bounds.incoming),
            },
            has_greeted: false,
            input,
            transcript: None,
            password: None,
            key: resources.settings.secret(),
            handshake: Handshake::new(request.role, greeting::random::<O, _>()?),
        };
        proving.hear_greeting(request)?;
        Ok(proving)
    }

    pub fn needs_password(&self) -> bool {
        self.password.is_none()
    }

    pub fn has_shown_proof(&self) -> bool {
        self.handshake.has_shown_proof()
    }

    pub fn supply(&mut self, password: Password) {
        self.password.get_or_insert(password);
    }

    /// Whether this is a client that has yet to begin, and cannot give the quick proof.
    pub fn needs_full_proof(&self, request: &Request) -> bool {
        request.role == Role::Client && !self.has_greeted && !self.may_be_quick(request)
    }

    /// The quick proof could be guessed at by a server that is not the connection's, and without the
    /// salt too easily.
    fn may_be_quick(&self, request: &Request) -> bool {
        self.is_salted() && self.stream.link().runs_service(request.peer.port())
    }

    fn is_salted(&self) -> bool {
        self.transcript.as_ref().is_some_and(|transcript| transcript.greetings[1].hint.is_some())
    }

    /// Tells the link how it went.
    pub fn note_success(&self, request: &Request) {
        let is_telling = request.role == Role::Client && self.is_salted();
        self.stream.link().note_proof(is_telling.then(|| request.peer.port()));
    }

    /// The client chooses the kind of proof.
    fn begin(&mut self, request: &Request) {
        let is_quick = request.role == Role::Client && self.may_be_quick(request);
        let (Some(password), Some(transcript)) = (self.password, &mut self.transcript) else {
            return;
        };
        self.own.is_quick = is_quick;
        let [clients, servers] = &mut transcript.greetings;
        clients.is_quick |= is_quick;
        if clients.is_quick {
            self.handshake.supply_for_quick_proof(password, servers, self.key);
        } else {
            self.handshake.supply(password, servers, self.key);
        }
    }

    /// Once it is done, returns the tokens of nonce records and that of resume records.
    pub fn advance(&mut self, request: &Request) -> Result<Option<(Tokens, Token)>, Failure> {
        let working = self.stream.pump().map_err(|failure| failure.because(Reason::PeerLeft));
        self.input.extend(self.stream.take_handshake());
        if self.input.len() > LONGEST_INPUT {
            return Err(UNTRUSTED);
        }
        self.hear_greeting(request)?;
        if self.handshake.needs_password() {
            self.begin(request);
        }
        let used =
            self.transcript.as_ref().map_or(Ok(0), |it| self.handshake.advance(&self.input, it));
        // After a full handshake even a rejected peer gets our proof, so that it too records why.
        if request.role == Role::Server || !self.needs_password() {
            self.speak();
        }
        self.input.drain(..used.or(Err(UNTRUSTED))?);
        let resume_token =
            |Transcript { greetings: [client, server], .. }: &_| server.token(client);
        working.map(|()| self.handshake.outcome().zip(self.transcript.as_ref().map(resume_token)))
    }

    fn speak(&mut self) {
        let mut output = Vec::new();
        if !std::mem::replace(&mut self.has_greeted, true) {
            output.extend(self.own.encode());
            output.extend(self.windows.encode());
        }
        output.extend(self.handshake.output());
        self.handshake.mark_sent(usize::MAX);
        if !output.is_empty() {
            self.stream.send_handshake(&output);
        }
    }

    fn hear_greeting(&mut self, request: &Request) -> Result<(), Failure> {
        if self.transcript.is_some() || self.input.is_empty() && request.role == Role::Server {
            return Ok(());
        }
        let peer = greeting::agree(self.own, Greeting::decode(&self.input))?;
        let windows = self.input[SIZE..].first_chunk().ok_or(OTHER_VERSION)?;
        self.stream.open(self.windows.agree(Windows::decode(*windows)));
        self.input.drain(..SIZE + Windows::SIZE);
        let [client, _] = request.client_first(request.local, request.peer);
        let [own_pair, peer_pair] = self.stream.link().queue_pairs;
        self.transcript = Some(Transcript {
            // NAT may hide the server's address from the client.
            addresses: [client, (Ipv4Addr::UNSPECIFIED, 0).into()],
            greetings: request.client_first(self.own, peer),
            channel: request.client_first(own_pair, peer_pair),
        });
        Ok(())
    }
}
