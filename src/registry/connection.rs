//! A socket with its descriptors, the calls that are using it, and its places in epoll sets.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Errno, Os, Result};
use rsrust_socket::relay::RelayCall;
use rsrust_socket::{Context, Recall, Socket};
use rsrust_status::{Reason, Role};

use crate::sets::{Members, Membership, Set};

/// Aligned, so that threads that use different sockets share no cache line.
#[repr(align(64))]
pub struct Connection<O: Os> {
    socket: Socket<O>,
    members: Members<O>,
    /// The socket's numbers beside the one that it uses itself.
    aliases: Vec<RawFd>,
    /// Calls that have let go of the lock, and will come back.
    calls: u32,
    /// A descriptor for those calls, which the program can neither close nor replace.
    copy: Option<O::Hidden>,
    /// The socket's own number, while a child of vfork uses another in its place.
    parents_number: Option<RawFd>,
    /// A relative has not let go of the lane in time, so later calls do not wait for it.
    pub(crate) has_waited_in_vain: bool,
    life: Life,
}

#[derive(PartialEq, Eq)]
enum Life {
    Open,
    /// The program closed the socket under those calls. As in the kernel, it lives until they end.
    Closing,
    Closed,
}

impl<O: Os> Connection<O> {
    pub(crate) fn new(socket: Socket<O>) -> Self {
        Self {
            socket,
            members: Members::default(),
            aliases: Vec::new(),
            calls: 0,
            copy: None,
            parents_number: None,
            has_waited_in_vain: false,
            life: Life::Open,
        }
    }

    #[inline(always)]
    pub fn socket(&mut self) -> &mut Socket<O> {
        &mut self.socket
    }

    #[inline(always)]
    pub fn parts(&mut self) -> (&mut Socket<O>, &mut Members<O>) {
        (&mut self.socket, &mut self.members)
    }

    /// Call when the lock has been taken.
    #[inline(always)]
    pub(crate) fn begin_step(&mut self, context: &Context<O>) {
        if self.socket.sharing().is_shared()
            && (!context.in_memory_that_we_lent() || self.borrow_number())
        {
            self.socket.begin_step();
        }
    }

    #[inline(always)]
    pub(crate) fn end_step(&mut self) {
        self.socket.end_step();
        if let Some(fd) = self.parents_number {
            self.socket.borrow_fd(fd);
            self.parents_number = None;
        }
    }

    /// For a child of vfork: makes our own calls use a number that names the socket there too.
    /// Returns false if none does.
    #[cold]
    fn borrow_number(&mut self) -> bool {
        O::on_spare_stack(|| {
            let named =
                self.descriptors().into_iter().find(|fd| self.socket.sharing().is_named_by(*fd));
            if let Some(fd) = named {
                self.parents_number.get_or_insert(self.socket.fd());
                self.socket.borrow_fd(fd);
            }
            named.is_some()
        })
    }

    /// Visits its places in `set`.
    #[inline(always)]
    pub fn each_in(&mut self, set: &Set<O>, visit: impl FnMut(&mut Membership<'_, O>)) {
        self.members.each(&mut self.socket, Some(set), visit);
    }

    /// Tells the epoll sets what the socket's last steps mean for them.
    #[inline(always)]
    pub(crate) fn apply_effects(&mut self) {
        if self.socket.has_effects() {
            self.apply_each_effect();
        }
    }

    #[inline(never)]
    fn apply_each_effect(&mut self) {
        O::on_spare_stack(|| {
            while let Some(effects) = self.socket.take_effects() {
                self.members.apply(&mut self.socket, &effects);
            }
        })
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.life == Life::Closed
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        [&[self.socket.fd()], &self.aliases[..]].concat()
    }

    /// The program's descriptors, and ours.
    fn numbers(&self) -> Vec<RawFd> {
        let mut numbers = self.descriptors();
        if self.life == Life::Open {
            numbers.extend(self.copy.as_ref().map(AsRawFd::as_raw_fd));
        }
        numbers
    }

    /// `number` if that is one of its descriptors, and otherwise any.
    pub fn descriptor_like(&self, number: RawFd) -> RawFd {
        if self.aliases.contains(&number) { number } else { self.socket.fd() }
    }

    pub fn has_copy(&self) -> bool {
        self.copy.is_some()
    }

    /// A descriptor that stays this socket's until the calls under way have ended.
    pub fn copy(&mut self) -> Option<RawFd> {
        if self.copy.is_none() {
            self.copy = O::on_spare_stack(|| O::hide(self.socket.fd()).ok());
        }
        self.copy.as_ref().map(AsRawFd::as_raw_fd)
    }

    pub fn add_descriptor(&mut self, fd: RawFd) {
        self.aliases.push(fd);
    }

    /// `copy` has just been made of `source`, which another thread may have replaced since.
    pub fn add_copy(&mut self, source: RawFd, copy: RawFd) {
        if (self.socket.state().has_had_lane() || self.socket.sharing().is_shared())
            && self.descriptors().contains(&source)
            && O::inode(source) != O::inode(copy)
            && replace_all::<O>(source, &[copy]).is_err()
        {
            self.socket.reset(Reason::Shared);
        }
        self.add_descriptor(copy);
    }

    /// `fd` is about to be closed.
    pub fn drop_descriptor(&mut self, fd: RawFd) {
        self.members.catch_up_entries(&mut self.socket, None, fd);
        self.aliases.retain(|alias| *alias != fd);
        if fd != self.socket.fd() {
            return;
        }
        if let Some(other) = self.aliases.pop() {
            self.socket.set_fd(other);
        } else if self.calls > 0
            && let Some(copy) = self.copy()
        {
            self.socket.set_fd(copy);
            self.life = Life::Closing;
        } else {
            self.close();
        }
    }

    #[inline]
    pub fn begin_call(&mut self) {
        self.calls += 1;
    }

    #[inline]
    pub fn end_call(&mut self, context: &Context<O>) {
        self.calls = self.calls.saturating_sub(1);
        if self.calls > 0 || self.copy.is_none() {
            return;
        }
        if self.life == Life::Closing {
            self.close();
        } else if !context.is_forking() {
            // A fork copies descriptors before memory, so its child would keep this one unawares.
            self.copy = None;
        }
    }

    #[inline(never)]
    fn close(&mut self) {
        let is_light = !self.socket.has_lane() && !self.socket.sharing().is_shared();
        let mut close = || {
            self.members.each(&mut self.socket, None, |it| it.leave());
            self.socket.close(false);
        };
        if is_light {
            close()
        } else {
            O::on_spare_stack(close)
        }
        (self.life, self.copy) = (Life::Closed, None);
    }

    /// Puts the socket that leads to a relay in place of the real one. In `borrowed` memory that
    /// changes only the caller's own descriptors.
    pub fn swap(&mut self, stand_in: RawFd, borrowed: bool) -> Result<()> {
        // A child's numbers may name other sockets, or the stand-in already: its parent went on
        // while the fork was being made.
        let (mut numbers, inode) = (self.numbers(), O::inode(stand_in));
        numbers.retain(|fd| self.socket.sharing().is_named_by(*fd) && O::inode(*fd) != inode);
        let replace = || replace_all::<O>(stand_in, &numbers);
        if borrowed {
            return replace();
        }
        self.socket.sharing().note_swapped();
        self.members.swap(&mut self.socket, &numbers, replace)
    }

    /// Makes a lent socket fit for a lane again, if every other program has let go of it. The caller
    /// is itself `own_calls` of the calls under way. Returns the call to a relay that has not answered.
    #[cold]
    pub fn end_loan(&mut self, own_calls: u32, may_wait: bool) -> Option<RelayCall<O>> {
        let numbers = self.numbers().len();
        let (is_alone, mut lending) = (self.calls == own_calls, self.socket.lending());
        if lending.have_others_let_go(numbers) {
            match lending.recall(is_alone, numbers, may_wait) {
                Recall::NoRelay => lending.end(),
                Recall::NotNow => {}
                Recall::Unanswered(call) => return Some(call),
                Recall::Done(real, role, unread) => self.take_back(real.as_raw_fd(), role, &unread),
                Recall::Lost => self.socket.reset(Reason::Exec),
            }
        }
        None
    }

    fn take_back(&mut self, real: RawFd, role: Role, unread: &[u8]) {
        let numbers = self.numbers();
        if self
            .members
            .swap(&mut self.socket, &numbers, || replace_all::<O>(real, &numbers))
            .is_err()
        {
            O::disconnect(real);
            return self.socket.reset(Reason::Exec);
        }
        self.socket.promoter().forget_route();
        self.socket.lending().note_recalled(role, unread);
        self.members.each(&mut self.socket, None, |it| it.reconsider());
    }

    /// A relative has given the real socket to a relay.
    #[cold]
    pub(crate) fn follow_relay(&mut self, borrowed: bool) {
        let stand_in = self.socket.sharing().fetch_stand_in().ok_or(Errno::NOENT);
        if stand_in.and_then(|socket| self.swap(socket.as_raw_fd(), borrowed)).is_err() {
            self.socket.sharing().note_swapped();
            self.members.rejoin(&mut self.socket);
            self.socket.reset(Reason::Shared);
        }
    }
}

fn replace_all<O: Os>(source: RawFd, numbers: &[RawFd]) -> Result<()> {
    numbers.iter().try_for_each(|fd| O::replace(source, *fd, O::is_close_on_exec(*fd)?))
}
