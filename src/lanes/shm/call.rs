//! The handshake of two ends that have met in the rendezvous folder, before any memory is offered.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use rsrust_lane::greeting::{Greeting, SIZE};
use rsrust_os::{Buffers, Errno, Exposed, Os};
use rsrust_proof::{Handshake, Password, Tokens, Transcript};
use rsrust_settings::Settings;
use rsrust_status::{Failure, Reason, Role, Step};

use crate::greeting::{self, UNTRUSTED};

/// More than an honest peer ever sends ahead.
const LONGEST_INPUT: usize = 128;

pub struct Call<O: Os> {
    socket: Exposed<O, O::Hidden>,
    role: Role,
    /// Of the listener's file.
    inode: u64,
    greeting: Greeting,
    /// Once the peer's greeting has come.
    transcript: Option<Transcript>,
    handshake: Handshake,
    password: Password,
    key: Option<&'static [u8]>,
    input: Vec<u8>,
}

impl<O: Os> Call<O> {
    pub fn begin(
        (socket, inode): (Exposed<O, O::Hidden>, u64),
        role: Role,
        password: Password,
        settings: &'static Settings,
    ) -> Result<Self, Failure> {
        let (hint, key) = (password.hint().filter(|_| role == Role::Server), settings.secret());
        let greeting = greeting::own::<O>(settings, 0, hint)?;
        let mut handshake = Handshake::new(role, greeting::random::<O, _>()?);
        // A client must wait for the hint.
        if role == Role::Server {
            handshake.supply(password, &greeting, key);
        }
        let first = [&greeting.encode(), handshake.output()].concat();
        handshake.mark_sent(O::put(socket.as_raw_fd(), &first).map_err(hung_up)? - SIZE);
        Ok(Self {
            socket,
            role,
            inode,
            greeting,
            transcript: None,
            handshake,
            password,
            key,
            input: Vec::new(),
        })
    }

    pub fn inode(&self) -> u64 {
        self.inode
    }

    /// Whether the peer has had our proof, and given no right one.
    pub fn is_guess(&self) -> bool {
        self.handshake.has_shown_proof() && self.handshake.outcome().is_none()
    }

    /// Returns the tokens once the peer has proved itself. It reads nothing after that, as the offer
    /// follows.
    pub fn advance(&mut self) -> Result<Option<Tokens>, Failure> {
        while self.handshake.outcome().is_none() {
            let (fd, mut message) = (self.as_raw_fd(), [0; LONGEST_INPUT]);
            let len = match O::peek_call(fd, &mut message)? {
                None => return Ok(None),
                Some((len, false)) if self.input.len() + len <= LONGEST_INPUT => len,
                // To take a message with a file would close that, and a close can wait.
                Some(_) => return Err(UNTRUSTED),
            };
            Buffers::over(&mut message, |into| O::take(fd, into, LONGEST_INPUT))
                .map_err(hung_up)?;
            self.input.extend(&message[..len]);
            self.use_input()?;
        }
        Ok(self.handshake.outcome())
    }

    fn use_input(&mut self) -> Result<(), Failure> {
        if self.transcript.is_none() {
            let peer = greeting::agree(self.greeting, Greeting::decode(&self.input))?;
            let transcript = self.transcript_with(peer);
            let [_, servers] = &transcript.greetings;
            self.handshake.supply(self.password, servers, self.key);
            self.transcript = Some(transcript);
            self.input.drain(..SIZE);
        }
        let Some(transcript) = &self.transcript else { return Ok(()) };
        let used = self.handshake.advance(&self.input, transcript);
        // Even a rejected peer gets our proof, so that it too records why.
        let sent = match self.handshake.output() {
            [] => Ok(0),
            output => O::put(self.socket.as_raw_fd(), output),
        };
        self.input.drain(..used.or(Err(UNTRUSTED))?);
        self.handshake.mark_sent(sent.map_err(hung_up)?);
        Ok(())
    }

    /// The ends may disagree on the addresses. The file ties the proof to this very call.
    fn transcript_with(&self, peer: Greeting) -> Transcript {
        let own = self.greeting;
        Transcript {
            addresses: [SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)); 2],
            greetings: if self.role == Role::Client { [own, peer] } else { [peer, own] },
            channel: [(self.inode >> 32) as u32, self.inode as u32],
        }
    }
}

impl<O: Os> AsRawFd for Call<O> {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

/// The peer has its own reason.
fn hung_up(errno: Errno) -> Failure {
    Failure::new(Step::Authenticate, errno.raw_os_error()).because(Reason::PeerLeft)
}
