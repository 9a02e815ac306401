//! What two ends that met in the rendezvous folder prove to each other before any memory is offered.
//!
//! Each sends a hello, `demands (1) | nonce (12)`. Then both give each proof that either demanded.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use rsrust_lane::greeting::{Greeting, Proof};
use rsrust_os::{Buffers, Errno, Os};
use rsrust_proof::{Handshake, Opening, Transcript};
use rsrust_shm::folder::Meeting;
use rsrust_status::{Failure, Reason, Role, Step};

const KEY: u8 = 1;
const OPENING: u8 = 2;
/// More than an honest peer ever sends ahead.
const LONGEST_INPUT: usize = 128;
pub const UNTRUSTED: Failure =
    Failure::new(Step::Authenticate, libc::EACCES).because(Reason::Untrusted);

type Hello = [u8; 13];

pub struct Call<O: Os> {
    socket: O::Hidden,
    role: Role,
    inode: u64,
    key: Option<&'static [u8]>,
    stage: Stage,
    input: Vec<u8>,
}

enum Stage {
    AwaitingHello(Hello),
    /// The last comes first.
    Proving(Vec<Handshake>),
}

impl<O: Os> Call<O> {
    pub fn begin(
        socket: O::Hidden,
        role: Role,
        meeting: Meeting,
        key: Option<&'static [u8]>,
    ) -> Result<Self, Failure> {
        let mut hello: Hello = random::<O, _>()?;
        hello[0] = match key {
            _ if !meeting.is_open_to_others => 0,
            Some(_) => KEY,
            None => OPENING,
        };
        if meeting.is_ambiguous {
            hello[0] |= OPENING;
        }
        O::put(socket.as_raw_fd(), &hello).map_err(hung_up)?;
        let (inode, stage) = (meeting.inode, Stage::AwaitingHello(hello));
        Ok(Self { socket, role, inode, key, stage, input: Vec::new() })
    }

    /// The proof that is under way.
    pub fn handshake(&self) -> Option<&Handshake> {
        if let Stage::Proving(left) = &self.stage { left.last() } else { None }
    }

    /// Returns whether the peer has proved itself. It reads nothing after that, as the offer follows.
    pub fn advance(&mut self, opening: &mut dyn FnMut() -> Opening) -> Result<bool, Failure> {
        while !self.use_input(opening)? {
            let mut message = [0; LONGEST_INPUT];
            let take = |into: &mut Buffers<'_>| O::take(self.as_raw_fd(), into, LONGEST_INPUT);
            match Buffers::over(&mut message, take) {
                Err(Errno::AGAIN) => return Ok(false),
                Err(errno) => return Err(hung_up(errno)),
                Ok(0) => return Err(hung_up(Errno::CONNRESET)),
                Ok(length) if self.input.len() + length > LONGEST_INPUT => return Err(UNTRUSTED),
                Ok(length) => self.input.extend(&message[..length]),
            }
        }
        Ok(true)
    }

    fn use_input(&mut self, opening: &mut dyn FnMut() -> Opening) -> Result<bool, Failure> {
        if let (Stage::AwaitingHello(own), Some(peer)) = (&self.stage, self.input.first_chunk()) {
            self.stage = Stage::Proving(self.agree(*own, *peer)?);
            self.input.drain(..size_of::<Hello>());
        }
        let Stage::Proving(left) = &mut self.stage else { return Ok(false) };
        while let Some(handshake) = left.last_mut() {
            if handshake.needs_opening() {
                handshake.supply(opening());
            }
            let used = handshake.advance(&self.input);
            // Even a rejected peer gets our proof, so that it too records why.
            let sent = match handshake.output() {
                [] => Ok(0),
                output => O::put(self.socket.as_raw_fd(), output),
            };
            self.input.drain(..used.or(Err(UNTRUSTED))?);
            handshake.mark_sent(sent.map_err(hung_up)?);
            if left.pop_if(|handshake| handshake.is_done()).is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn agree(&self, own: Hello, peer: Hello) -> Result<Vec<Handshake>, Failure> {
        let hellos = if self.role == Role::Client { [own, peer] } else { [peer, own] };
        // The ends may disagree on the addresses. The file ties the proof to this very call.
        let transcript = || Transcript {
            addresses: [SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)); 2],
            greetings: hellos.map(|[demands, nonce @ ..]| Greeting {
                proof: Proof::None,
                server_port: demands.into(),
                nonce,
            }),
            queue_pairs: [(self.inode >> 32) as u32, self.inode as u32],
        };
        let (demands, mut handshakes) = (own[0] | peer[0], Vec::new());
        if demands & OPENING != 0 {
            handshakes.push(Handshake::by_opening(transcript(), self.role, random::<O, _>()?));
        }
        if demands & KEY != 0 {
            handshakes.push(Handshake::by_key(transcript(), self.role, self.key.ok_or(UNTRUSTED)?));
        }
        Ok(handshakes)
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

fn random<O: Os, const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    O::random(&mut bytes)
        .map_err(|errno| Failure::new(Step::Authenticate, errno.raw_os_error()))?;
    Ok(bytes)
}
