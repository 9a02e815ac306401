//! How two ends meet in one network namespace, where the kernel says who owns each socket.
//!
//! The client asks on its links. If no server answers there, it listens, and the server calls.
//!
//! The kernel's table lists sockets by their addresses. Those are exact unless it tracks the connection:
//! then NAT may have changed them, and the lane's challenge must settle that.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use rsrust_lane::claim::{self, Claim};
use rsrust_lane::ring::{Memory, Word};
use rsrust_lane::segment::Flag;
use rsrust_lane::segment::directory::{Answer, Entry};
use rsrust_os::time::Nanos;
use rsrust_os::{Caller, Exposed, Os, Peer};
use rsrust_status::{Failure, Reason, Remote, Role};

use super::allowance::Allowance;
use super::links::{Acquaintance, Link, Needs};
use super::segment::Row;
use super::setup::{self, NO_ANSWER, Prepared, Unanswered, Unoffered};
use crate::challenge::{Challenge, Evidence, Grounds};
use crate::greeting::{self, OTHER_VERSION, UNTRUSTED};
use crate::identity::{CROSSED, NO_HEADERS, Sender, UNPROVEN};
use crate::resources::Resources;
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

impl Addresses {
    /// For a server: the client's address and its own, as the client sees them.
    fn as_asked_for(self) -> [SocketAddr; 2] {
        [self.peer, self.meant.unwrap_or(self.local)]
    }
}

/// One attempt of one connection.
pub struct Meeting<'a, O: Os> {
    pub addresses: Addresses,
    pub state: &'a mut StreamState,
    pub resources: &'a Resources<O>,
    pub now: Nanos,
    /// Relatives hold the socket too. They would see every lane of a link.
    pub is_shared: bool,
}

/// A client's entries in its links' directories.
pub struct Requests<O: Os>(Vec<(Arc<Link<O>>, Entry)>);

/// A client's listener.
pub struct Listener<O: Os> {
    socket: Exposed<O, O::Hidden>,
    /// A call whose offer has not come yet.
    call: Option<Exposed<O, O::Hidden>>,
    since: Nanos,
}

impl<O: Os> Default for Requests<O> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<O: Os> Requests<O> {
    /// Whether a server may yet answer.
    pub fn have_hope(&self) -> bool {
        self.0.iter().any(|(link, _)| !link.segment.has(Flag::Full))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes an answer that has come, or else asks on every link where it has not.
    pub fn poll(&mut self, meeting: &mut Meeting<'_, O>) -> Result<Option<Prepared<O>>, Failure> {
        let mut answered = None;
        self.0.retain(|(link, entry)| {
            let directory = &link.segment.directory;
            match () {
                () if answered.is_some() => return true,
                () if link.segment.is_open() && !meeting.is_shared => {
                    match entry.collect(directory) {
                        Answer::NotYet => return true,
                        Answer::Row(row) => {
                            answered = link.segment.row(row).zip(Some(Arc::clone(link)))
                        }
                        Answer::Lost => {}
                    }
                }
                () => decline(link, *entry),
            }
            false
        });
        if let Some((row, link)) = answered {
            return meeting.take_row(&link, &row).inspect_err(|_| row.close()).map(Some);
        }
        let Addresses { local, peer, .. } = meeting.addresses;
        meeting.resources.shm_links.find(Role::Client, meeting.now, |link| {
            if !meeting.is_shared && self.0.iter().all(|(known, _)| !Arc::ptr_eq(known, link)) {
                let entry = Entry::post(&link.segment.directory, [local, peer]);
                self.0.extend(entry.map(|entry| (Arc::clone(link), entry)));
            }
            None::<()>
        });
        Ok(None)
    }
}

impl<O: Os> Drop for Requests<O> {
    fn drop(&mut self) {
        self.0.iter().for_each(|(link, entry)| decline(link, *entry));
    }
}

fn decline<O: Os>(link: &Link<O>, entry: Entry) {
    if let Answer::Row(row) = entry.withdraw(&link.segment.directory) {
        link.segment.row(row).inspect(|row| row.close());
    }
}

impl<O: Os> Listener<O> {
    pub fn open(Addresses { local, peer, .. }: Addresses, now: Nanos) -> Result<Self, Failure> {
        Ok(Self { socket: O::listen(local, peer)?.hide()?, call: None, since: now })
    }

    pub fn poll(&mut self, meeting: &mut Meeting<'_, O>) -> Result<Option<Prepared<O>>, Failure> {
        if self.call.is_none() {
            self.call = O::answer(self.socket.as_raw_fd())?.map(Exposed::hide).transpose()?;
        }
        let (call, mut message) = (self.call.as_ref().map(AsRawFd::as_raw_fd), [0; claim::LONGEST]);
        let peeked = match call.map(|call| O::peek_call(call, &mut message)).transpose() {
            // A server hangs up if it expects us on a link.
            Err(Failure { reason: Reason::PeerLeft, .. }) if meeting.resources.has_links() => {
                self.call.take().and(None)
            }
            peeked => peeked?.flatten(),
        };
        let is_late = meeting.now - self.since > SHM_LISTENER_LIFE;
        let Some((call, (len, _))) = call.zip(peeked) else {
            return if is_late { Err(NO_ANSWER) } else { Ok(None) };
        };

        let (claim, peer) = (Claim::decode(&message[..len]), O::identify(call)?);
        let (challenge, caller) =
            match meeting.judge(claim, |local, server| O::vouch(peer, local, server)) {
                Err(UNPROVEN) if !is_late => return Ok(None),
                judged => judged?,
            };
        let prepared =
            setup::accept_offer(O::take_offer(call)?, challenge, &meeting.resources.budget)?;
        meeting.keep_link(&prepared, peer, caller);
        Ok(Some(prepared))
    }
}

impl<O: Os> Meeting<'_, O> {
    /// For a client: what a server's claim is worth. `UNPROVEN` means that a probe must come first.
    fn judge(
        &mut self,
        claim: Option<Claim>,
        vouch: impl FnOnce(SocketAddr, SocketAddr) -> Result<Caller, Failure>,
    ) -> Result<(Challenge, Caller), Failure> {
        let (Addresses { local, peer, meant }, identity) =
            (self.addresses, &mut self.state.identity);
        let is_elsewhere = |it: &SocketAddr| (it.ip(), it.port()) != (peer.ip(), peer.port());
        let elsewhere = claim.map(|claim| claim.server).filter(is_elsewhere);
        let server = elsewhere.unwrap_or(peer);
        let caller = vouch(local, server)?;
        let is_trusted = caller == Caller::Trusted;
        if elsewhere.is_some() && meant.is_none() {
            return Err(UNTRUSTED);
        } else if elsewhere.is_some() && !is_trusted {
            // Anyone can own a socket that names us as its peer. Our packets must be seen to go there.
            match identity.leaves_with([local, server]) {
                Some(true) => {}
                Some(false) => return Err(UNTRUSTED),
                None if !identity.can_probe() => return Err(NO_HEADERS),
                None => {
                    identity.ask_for_probe();
                    return Err(UNPROVEN);
                }
            }
        }
        let syn_timestamp = claim.ok_or(OTHER_VERSION)?.syn_timestamp;
        let evidence = match identity.sender_of::<O>(self.state.fd, syn_timestamp) {
            Sender::Another => return Err(CROSSED),
            _ if meant.is_none() => Evidence::Own,
            Sender::Alike if O::timestamps_cover_ports() => Evidence::Hearsay,
            _ => Evidence::None,
        };
        if is_trusted && evidence == Evidence::Hearsay {
            // A later lane's peer may have dropped its privileges, and a bulk sender cannot probe.
            identity.note_addresses([local, server]);
        }
        Ok((
            challenge::<O>(Grounds::Owner { addresses: [local, server], is_trusted, evidence })?,
            caller,
        ))
    }

    fn take_row(&mut self, link: &Link<O>, row: &Arc<Row<O>>) -> Result<Prepared<O>, Failure> {
        let words = std::array::from_fn(|index| row.incoming().load(Word::Claim(index)));
        let asked_for = [self.addresses.local, self.addresses.peer];
        let claim = Claim::from_words(words, asked_for).ok_or(CROSSED)?;
        let (challenge, _) = self.judge(Some(claim), |local, server| link.vouch(local, server))?;
        Prepared::new(
            (Arc::clone(row), link.doorbells.clone()),
            challenge,
            None,
            &self.resources.budget,
        )
    }

    fn keep_link(&self, prepared: &Prepared<O>, peer: Peer, caller: Caller) {
        let (segment, doorbells) =
            (prepared.lane.end.row().segment(), prepared.lane.end.doorbells());
        if segment.is_link() && !self.is_shared {
            if segment.role == Role::Client {
                segment.set(Flag::Met, true);
                // The server cannot know how many doorbells we need until we ask for another link.
                let sets = self.resources.shm_links.sets();
                if sets > 1 && doorbells.is_some() && !segment.has(Flag::WantedDoorbells) {
                    segment.set_count(Flag::WantedDoorbells, sets);
                    segment.set(Flag::Sealed, true);
                }
            }
            let remote = Remote::Process(peer.process);
            if let Some(entry) = self.resources.list_link(segment.role, remote, "") {
                segment.list(entry);
            }
            let link =
                Link { segment: Arc::clone(segment), doorbells: doorbells.cloned(), peer, caller };
            self.resources.shm_links.add(link, self.now);
        }
    }

    /// For a server: its claim, and the grounds on which it will believe this caller.
    fn introduce(&mut self, caller: Caller) -> Result<(Claim, Challenge), Failure> {
        let (Addresses { local, meant, .. }, [client, server]) =
            (self.addresses, self.addresses.as_asked_for());
        let evidence = if meant.is_none() { Evidence::Own } else { Evidence::None };
        let is_trusted = caller == Caller::Trusted;
        let challenge =
            challenge::<O>(Grounds::Owner { addresses: [server, client], is_trusted, evidence })?;
        let syn_timestamp = self.state.identity.syn_timestamp::<O>(self.state.fd);
        Ok((Claim { server: local, syn_timestamp }, challenge))
    }

    /// For a server: answers a client that has asked on a link. Whoever else asks is passed over.
    pub fn answer(&mut self) -> Result<Option<Prepared<O>>, Failure> {
        let (asked_for @ [client, server], mut passed) =
            (self.addresses.as_asked_for(), Vec::new());
        while !self.is_shared
            && let Some((link, entry)) =
                self.resources.shm_links.find(Role::Server, self.now, |link| {
                    let is_new = !passed.contains(&Arc::as_ptr(link));
                    Entry::find(&link.segment.directory, asked_for)
                        .filter(|_| is_new)
                        .map(|it| (Arc::clone(link), it))
                })
        {
            passed.push(Arc::as_ptr(&link));
            let Ok(caller) = link.vouch(server, client) else { continue };
            let (claim, challenge) = self.introduce(caller)?;
            let Some(row) = link.segment.vacant_row() else { continue };
            for (index, word) in claim.to_words(asked_for).into_iter().enumerate() {
                row.outgoing().store(Word::Claim(index), word);
            }
            let unoffered = Some(Unoffered::Entry(Unanswered::new(entry, &row)));
            let (parts, budget) = ((row, link.doorbells.clone()), &self.resources.budget);
            return Ok(Some(Prepared {
                unoffered,
                ..Prepared::new(parts, challenge, Some(self.now), budget)?
            }));
        }
        Ok(None)
    }

    /// For a server. The reason is `PlainPeer` while nobody listens. If it `may_defer`, it leaves a client
    /// that has a link to ask there.
    pub fn dial(&mut self, may_defer: bool) -> Result<Option<Prepared<O>>, Failure> {
        let ([client, server], links) = (self.addresses.as_asked_for(), &self.resources.shm_links);
        let call = O::dial(client, server)?;
        let peer = O::identify(call.as_raw_fd())?;
        let caller = O::vouch(peer, server, client)?;
        let called = (call, peer, caller);
        match links.meet(peer, self.now) {
            Acquaintance::New(is_foreign) => {
                let prepared = self.offer(called, None)?;
                let _ = prepared.lane.end.row().segment().is_foreign.set(is_foreign);
                Ok(Some(prepared))
            }
            Acquaintance::Linked if may_defer && !self.is_shared => Ok(None),
            Acquaintance::Linked => self.offer(called, None).map(Some),
            Acquaintance::Known(needs) => {
                let prepared = self.offer(called, Some(needs).filter(|_| !self.is_shared));
                links.end_making(peer);
                prepared.map(Some)
            }
        }
    }

    /// Makes a single lane for a client that has been called, or a link that meets its `needs`.
    fn offer(
        &mut self,
        (call, peer, caller): (Exposed<O, O::Transient>, Peer, Caller),
        needs: Option<Needs>,
    ) -> Result<Prepared<O>, Failure> {
        let budget = &self.resources.budget;
        let ((claim, challenge), shape) =
            (self.introduce(caller)?, Allowance::shape::<O>(budget, needs.map(|it| it.rows)));
        let sets = [self.resources.shm_links.sets(), needs.map_or(0, |it| it.doorbells)];
        let prepared =
            setup::prepare_offer((call, claim), (shape, sets), challenge, self.now, budget)?;
        self.keep_link(&prepared, peer, caller);
        Ok(prepared)
    }
}

/// We choose the token that we will expect, or a stranger could name one that the stream has anyway.
fn challenge<O: Os>(grounds: Grounds) -> Result<Challenge, Failure> {
    Ok(Challenge::new(greeting::random::<O, _>()?, grounds))
}
