//! A socket on its way from one program to another, and how it becomes fit for a lane again.

use std::os::fd::AsRawFd;

use log::info;
use rsrust_lanes::timers::{LAST_RELAY_OFFER, RELAY_OFFER};
use rsrust_lanes::{Blocking, Candidate};
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{Errno, Os};
use rsrust_status::{Reason, Role};

use crate::common::{StandIn, Standing};
use crate::loan::Loan;
use crate::relay::RelayCall;
use crate::stream::Stream;

pub struct Lending<'a, O: Os> {
    pub(crate) stream: &'a mut Stream<O>,
}

/// What became of a call to a relay.
pub enum Recall<O: Os> {
    NoRelay,
    NotNow,
    Unanswered(RelayCall<O>),
    /// The relay has ended. This is the real socket, and what was on its way from there.
    Done(O::Transient, Role, Vec<u8>),
    Lost,
}

impl<O: Os> Lending<'_, O> {
    /// For a new entry: the socket was connected by another program.
    pub fn adopt(&mut self, role: Role) {
        self.stream.common.standing = Standing::Lent(Loan::FOREIGN);
        (self.stream.common.is_adopted, self.stream.common.handed_on_at) = (true, O::now());
        self.stream.common.stream.connect_as(role);
        self.stream.common.stream.recount::<O>();
        self.stream.open_report();
        self.stream.report.on_tcp(Reason::Exec);
        if role == Role::Client {
            self.learn_of_relay();
        }
    }

    /// Every stand-in is a client's socket.
    fn learn_of_relay(&mut self) {
        let fd = self.stream.fd();
        if let Some(addresses) = RelayCall::<O>::dial(fd).ok().and_then(|call| call.addresses())
            && let Ok(inode) = O::inode(fd)
        {
            self.stream.common.stand_in = StandIn::Relay { addresses, inode, is_swapped: true };
        }
    }

    /// For a holder that is closing a stand-in, or `leaving`. It waits only where a send on the real
    /// socket would have, or where it has no later chance.
    pub(crate) fn flush_relay(&self, leaving: bool) {
        let fd = self.stream.fd();
        // After a flush the relay's death is a clean end of file, so nobody must be left to send.
        // The first process of a container takes all the others with it.
        let is_last = || {
            leaving && O::process_id() == 1
                || O::is_sole_holder(
                    fd,
                    1..=usize::MAX,
                    &|_| false,
                    (&mut Default::default(), NEVER),
                )
        };
        if self.stream.common.is_swapped()
            && (leaving || !Blocking::of::<O>(fd).nonblocking)
            && is_last()
            && let Ok(call) = RelayCall::<O>::dial(fd)
        {
            call.flush();
        }
    }

    /// Another program, whose id is `first` or later, inherits the socket. Without an id, it can
    /// never be known to have let go. If it is only `starting`, call [`Self::note_started`] later.
    pub fn lend(&mut self, first: Option<i32>, starting: bool) {
        let Some(first) = first else { return self.stream.pin(Reason::Exec) };
        self.stream.common.handed_on_at = O::now();
        self.stream.change_standing(|standing| {
            let mut loan = match standing {
                Standing::Eligible => Loan::new(first),
                Standing::Lent(loan) => loan,
                Standing::Pinned(_) => return standing,
            };
            loan.extend_to(first);
            if starting {
                loan.note_starting(true);
            }
            Standing::Lent(loan)
        });
    }

    /// This process will go on holding the socket where its relatives cannot see what it does.
    pub fn lend_to_self(&mut self) {
        let context = &self.stream.context;
        if let Some(shared) = self.stream.shared.as_ref().filter(|_| !context.in_borrowed_memory())
        {
            shared.group().set_enrolled(false);
        }
        self.lend(Some(O::process_id()), false);
    }

    /// The file actions of a spawn will copy the socket to another number.
    pub fn note_named_for_spawn(&mut self) {
        self.stream.common.is_named_for_spawn = true;
    }

    pub fn is_named_for_spawn(&self) -> bool {
        self.stream.common.is_named_for_spawn
    }

    pub fn note_started(&mut self) {
        self.stream.common.handed_on_at = O::now();
        self.stream.change_standing(|mut standing| {
            if let Standing::Lent(loan) = &mut standing {
                loan.note_starting(false);
            }
            standing
        });
    }

    #[inline]
    pub fn is_lent(&self) -> bool {
        matches!(self.stream.common.standing, Standing::Lent(_))
    }

    pub fn is_relayed(&self) -> bool {
        matches!(self.stream.common.stand_in, StandIn::Relay { .. })
    }

    /// Whether the kernel's socket is, or for all we know may be, a stand-in.
    fn may_be_relayed(&self) -> bool {
        let is_foreign =
            matches!(self.stream.common.standing, Standing::Lent(it) if it.is_foreign());
        self.is_relayed() || is_foreign && self.stream.state().role() == Some(Role::Client)
    }

    /// Whether every other program has let go. This process has the socket under `numbers` numbers.
    pub fn have_others_let_go(&self, numbers: usize) -> bool {
        let Standing::Lent(loan) = self.stream.common.standing else { return false };
        let (own, shared) = (self.stream.context.process_id(), &self.stream.shared);
        let is_known =
            |id| id == own || shared.as_ref().is_some_and(|it| it.group().is_enrolled(id));
        let (fd, state) = (self.stream.fd(), self.stream.state());
        // A relative may have handed it on at any time.
        let since = if shared.is_some() { NEVER } else { self.stream.common.handed_on_at };
        let is_sole_holder = |is_known: &dyn Fn(i32) -> bool| {
            self.stream.context.with_census(|census| {
                O::is_sole_holder(fd, numbers..=numbers, is_known, (census, since))
            })
        };
        // A borrower's FIN would pass for a byte with us, and for our death with the peer.
        loan.have_others_let_go::<O>(fd, is_known, is_sole_holder)
            && (state.is_write_shut() || O::established_as(fd).is_some())
    }

    /// Ends a loan whose borrowers have let go. Only the kernel knows what the borrowers moved.
    pub fn end(&mut self) {
        let checked = self.stream.common.standing;
        self.stream.change_standing(|now| if now == checked { Standing::Eligible } else { now });
        let common = &mut self.stream.common;
        common.uncounted = common.stream.recount_where::<O>([true; 2]);
    }

    /// Asks a relay for the real socket. `is_alone` says that nobody else is using the stand-in.
    /// A caller that `may_wait` gives a relay more time if that has shown itself to be slow.
    pub fn recall(&mut self, is_alone: bool, numbers: usize, may_wait: bool) -> Recall<O> {
        if !self.may_be_relayed() {
            return Recall::NoRelay;
        }
        let (fd, common) = (self.stream.fd(), &self.stream.common);
        let call = match RelayCall::<O>::dial(fd) {
            Ok(call) => call,
            Err(Errno::NOENT) if !self.is_relayed() => return Recall::NoRelay,
            Err(_) => return Recall::NotNow,
        };
        let is_idle =
            common.stream.is_idle() && common.waiters.threads == 0 && self.stream.shared.is_none();
        let slowness = if may_wait { common.relay_slowness } else { 0 };
        let patience = LAST_RELAY_OFFER.min(RELAY_OFFER * (1 + Nanos::from(slowness)));
        let offer = match (is_alone && is_idle).then(|| call.ask_for_socket(patience)) {
            Some(Ok(offer)) => offer,
            Some(Err(Errno::AGAIN)) => return Recall::Unanswered(call),
            _ => return Recall::NotNow,
        };
        // Only now is it certain that nobody has the real socket, and so may yet take the stand-in.
        let census = (&mut O::Census::default(), NEVER);
        if !O::is_sole_holder(fd, numbers..=numbers, &|_| false, census) || !call.accept_offer() {
            return Recall::NotNow;
        }
        let real = offer.real.as_raw_fd();
        match call.last_bytes(&offer).and_then(|bytes| O::imitate(fd, real).map(|()| bytes)) {
            Ok(bytes) => Recall::Done(offer.real, offer.role, bytes),
            Err(_) => Recall::Lost,
        }
    }

    /// The relay has answered this much too late. It gets twice that on top next time.
    pub fn note_slow_relay(&mut self, delay: Nanos) {
        let more = u8::try_from((2 * delay).div_ceil(RELAY_OFFER)).unwrap_or(u8::MAX);
        let slowness = &mut self.stream.common.relay_slowness;
        *slowness = slowness.saturating_add(more);
    }

    /// The descriptors name the real socket again, and `unread` precedes what that holds.
    pub fn note_recalled(&mut self, role: Role, unread: &[u8]) {
        info!("fd {}: the relay has ended, with {} bytes unread", self.stream.fd(), unread.len());
        self.stream.common.stand_in = StandIn::No;
        self.stream.common.inode = O::inode(self.stream.fd()).ok();
        self.stream.common.stream.start_over(role);
        self.end();
        self.stream.open_report();
        if !unread.is_empty() {
            let lane =
                Candidate::holding(unread, self.stream.state(), self.stream.context.resources());
            match lane.ok().as_mut().and_then(Candidate::take_lane) {
                Some(lane) => _ = self.stream.install(lane, false),
                None => self.stream.reset(Reason::Exec, Errno::CONNRESET),
            }
            self.stream.refresh();
        }
    }
}
