//! One call's hold on a connection, across the times when it must let go of the lock.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{MSG_DONTWAIT, POLLIN, POLLOUT, pollfd};
use rsrust_lanes::{Blocking, Sleep};
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_os::{Errno, Os, Result};
use rsrust_registry::{Connection, Guard};
use rsrust_socket::{Socket, SocketId, Watch, Writable, timed};
use rsrust_status::Reason;

use super::held::Hold;
use crate::caller::Caller;

/// A call that would wait for ever moves no more than this on TCP at a time while a lane may come,
/// so that the lane can start in the midst of it.
pub const TCP_PIECE: usize = 256 << 10;

/// The outcome of a call that has done nothing, because the socket is not one that we know.
pub const UNKNOWN: Errno = Errno::NOTSOCK;

/// A sleep this short does no harm on a number that has come to name another file.
const SHORT_SLEEP: Nanos = 10 * MILLISECOND;
/// Calls make copies of their sockets while our descriptors are within this part of the limit.
const COPIES_SHARE: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// That this many bytes wait.
    Bytes(usize),
    LaneRoom,
    KernelRoom,
}

pub struct Call<'a, O: Os> {
    pub caller: Caller<'a, O>,
    id: SocketId,
    guard: Option<Guard<'a, O>>,
    /// Counted among the connection's calls.
    counted: bool,
    direction: Direction,
    flags: c_int,
    /// When its time-out ends, once it has had to wait.
    deadline: Option<Nanos>,
    /// An earlier step of a sendfile or a splice has moved bytes.
    has_moved: bool,
    /// Their pipe or file.
    file: Option<Hold>,
}

impl<'a, O: Os> Call<'a, O> {
    #[inline]
    pub fn new(caller: Caller<'a, O>, id: SocketId, direction: Direction, flags: c_int) -> Self {
        let (guard, counted, deadline, has_moved, file) = Default::default();
        Self { caller, id, guard, counted, direction, flags, deadline, has_moved, file }
    }

    #[inline]
    pub fn holding(
        caller: Caller<'a, O>,
        mut conn: Guard<'a, O>,
        direction: Direction,
        flags: c_int,
    ) -> Self {
        let mut call = Self::new(caller, conn.socket().id(), direction, flags);
        call.guard = Some(conn);
        call
    }

    /// For a sendfile or a splice that begins now.
    pub fn with_file(
        caller: Caller<'a, O>,
        id: SocketId,
        direction: Direction,
        file: RawFd,
    ) -> Result<Self> {
        let registry = caller.registry;
        let mut call = Self::holding(caller, registry.claim(id).ok_or(UNKNOWN)?, direction, 0);
        call.file = Some(O::on_spare_stack(|| Hold::begin(registry, id, file)));
        Ok(call)
    }

    pub fn hold(&self) -> Result<Hold> {
        self.file.ok_or(Errno::BADF)
    }

    /// The descriptor of its pipe or file, which stays so while the lock is held.
    pub fn file(&mut self) -> Result<RawFd> {
        self.conn()?;
        self.hold()?.fd(self.caller.registry)
    }

    /// Call when a step has moved bytes. As in the kernel, the next has the whole time-out, and a
    /// signal ends the call. Returns false if one has come.
    pub fn next_step(&mut self) -> bool {
        (self.deadline, self.has_moved) = (None, true);
        !O::signal_is_deferred() && !O::handler_ran()
    }

    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    pub fn is_counted(&self) -> bool {
        self.counted
    }

    /// Takes the lock if need be. Fails with EBADF if the socket has been closed.
    #[inline(always)]
    pub fn conn(&mut self) -> Result<&mut Connection<O>> {
        if self.guard.is_none() {
            self.guard = self.caller.registry.claim(self.id);
        }
        self.guard.as_deref_mut().ok_or(Errno::BADF)
    }

    #[inline(always)]
    pub fn socket(&mut self) -> Result<&mut Socket<O>> {
        self.conn().map(Connection::socket)
    }

    /// The number that the program gave, unless another thread has closed that since.
    pub fn fd(&mut self) -> Result<RawFd> {
        let number = self.caller.number;
        self.conn().map(|conn| conn.descriptor_like(number))
    }

    /// For a later step without the lock. The kernel's call would hold the socket itself, whatever
    /// became of its number.
    #[inline(never)]
    pub fn lasting_fd(&mut self) -> Result<RawFd> {
        let (context, number) = (self.caller.registry.context(), self.fd()?);
        let conn = self.conn()?;
        let may_copy = || {
            !context.is_forking()
                && (O::hidden_count() as u64) < O::descriptor_limit() / COPIES_SHARE
        };
        if context.in_memory_that_we_lent() || !conn.has_copy() && !may_copy() {
            return Ok(number);
        }
        Ok(conn.copy().unwrap_or(number))
    }

    #[inline]
    pub fn unlock(&mut self) {
        if let Some(mut conn) = self.guard.take()
            && !self.counted
        {
            conn.begin_call();
            self.counted = true;
        }
    }

    /// How long the call may wait in all; `None` if it must not.
    pub fn timeout(&mut self) -> Result<Option<Nanos>> {
        let (flags, direction, socket) = (self.flags, self.direction, self.socket()?);
        if flags & MSG_DONTWAIT != 0 {
            return Ok(None);
        }
        let mode = mode_of(socket);
        let timeout =
            if direction == Direction::In { mode.recv_timeout } else { mode.send_timeout };
        Ok((!mode.nonblocking).then_some(timeout))
    }

    /// Starts the time-out, unless it is running. Returns when it ends, or 0 if the call must not wait.
    #[inline]
    pub fn deadline(&mut self) -> Result<Nanos> {
        match self.deadline {
            Some(deadline) => Ok(deadline),
            None => {
                self.timeout().map(|timeout| *self.deadline.insert(timeout.map_or(0, O::after)))
            }
        }
    }

    /// Whether the program's own call would still do, with its number and its time-out.
    #[inline]
    pub fn is_fresh(&mut self) -> bool {
        self.deadline.is_none() && self.fd() == Ok(self.caller.number)
    }

    /// Runs `work` without the lock. It gets what must be done if it never returns: `undo`, and
    /// the end of this call.
    pub fn unlocked<T>(
        &mut self,
        undo: impl Fn(&mut Socket<O>),
        work: impl FnOnce(&dyn Fn()) -> T,
    ) -> T {
        self.unlock();
        let (registry, id, file) = (self.caller.registry, self.id, self.file);
        work(&|| {
            registry.with(id, |conn| {
                undo(conn.socket());
                conn.end_call(registry.context());
            });
            if let Some(file) = file {
                file.end(registry);
            }
        })
    }

    #[inline(always)]
    fn timed<T>(&mut self, undo: impl Fn(&mut Socket<O>), real: impl FnOnce() -> T) -> T {
        let context = self.caller.registry.context();
        let is_observed = self.socket().is_ok_and(|socket| socket.is_observed());
        self.unlocked(undo, |undo| timed(context, is_observed, || O::outside(undo, real)))
    }

    /// Makes a real call that moves none of the socket's bytes.
    pub fn ask_kernel(&mut self, ask: impl FnOnce() -> Result<usize>) -> Result<usize> {
        self.unlocked(|_| (), |undo| O::outside(undo, ask))
    }

    /// Makes a real call that reads the socket, and counts its bytes if it `consumes` them.
    pub fn read_raw(
        &mut self,
        consumes: bool,
        read: impl FnOnce() -> Result<usize>,
    ) -> Result<usize> {
        self.socket()?.reader().begin_raw();
        let received = self.timed(abandon_read, read);
        self.end_read(consumes, received)
    }

    #[inline]
    pub fn end_read(&mut self, consumes: bool, received: Result<usize>) -> Result<usize> {
        let Ok(socket) = self.socket() else { return received };
        let bytes = if consumes { received.unwrap_or(0) } else { 0 };
        socket.reader().end_raw(bytes);
        socket.promoter().note_traffic(bytes);
        socket.waiting().invite();
        match received {
            Ok(1..) => received,
            _ => socket.take_error().map_or(received, Err),
        }
    }

    /// Makes a real call that writes to the socket, and counts its bytes. `write` returns its outcome
    /// and how many bytes it offered. The lane must have yielded to TCP.
    pub fn write_raw(
        &mut self,
        write: impl FnOnce() -> (Result<usize>, usize),
    ) -> (Result<usize>, usize) {
        if let Ok(socket) = self.socket() {
            socket.writer().begin_raw();
        }
        let (sent, offered) = self.timed(abandon_write, write);
        self.end_write(sent.unwrap_or(0), offered);
        (sent, offered)
    }

    #[inline]
    pub fn end_write(&mut self, sent: usize, offered: usize) {
        if let Ok(socket) = self.socket() {
            socket.writer().end_raw(sent, offered);
            socket.promoter().note_traffic(sent);
        }
    }

    /// Sleeps until the call may get further. Fails as a blocking call on TCP would: with EAGAIN when
    /// its time-out ends, or with EINTR. `restart` is false once the call has moved bytes.
    #[inline(never)]
    pub fn sleep(&mut self, awaited: Awaited, restart: bool) -> Result<()> {
        let (deadline, restart) = (self.deadline()?, restart && !self.has_moved);
        let mut span = O::until(deadline);
        if span == 0 {
            return Err(Errno::AGAIN);
        }
        let (bells, mut sleep) =
            (self.caller.registry.context().resources().bells(), Sleep::default());
        let socket = self.socket()?;
        let Some((watch, events, nap)) = O::on_spare_stack(|| watch(socket, awaited, &mut sleep))
        else {
            bells.end(sleep);
            return Ok(());
        };
        span = span.min(nap).min(watch.longest_poll());
        // The kernel's own recv gives exact time-outs and restarts, and outlives a close.
        let in_recv = events == POLLIN && nap == NEVER && !watch.is_reachable() && restart;
        // poll looks the number up again each time that it wakes.
        let is_long_poll = !in_recv && !watch.covers_socket() && span > SHORT_SLEEP;
        let fd = if is_long_poll { O::on_spare_stack(|| self.lasting_fd())? } else { self.fd()? };
        let mut entries = [pollfd { fd, events, revents: 0 }, watch.entry(), sleep.entry()];
        let undo = |socket: &mut Socket<O>| {
            socket.waiting().unwatch(watch, true);
            bells.end(sleep);
        };
        let slept = self.unlocked(undo, |undo| {
            O::sleep(undo, || match in_recv {
                true => O::await_bytes(fd),
                false if watch.covers_socket() => {
                    let woken =
                        rsrust_lanes::Hold::<O>::sleep(entries[1].fd, span).or(Err(Errno::RESTART));
                    woken.map(|events| entries[0].revents = events).map(|()| 0)
                }
                false => O::blocking_poll(&mut entries, span, None).or(Err(Errno::RESTART)),
            })
        });
        O::on_spare_stack(|| {
            let woken = self.wake(watch, &entries, in_recv, slept, restart && deadline == NEVER);
            bells.end(sleep);
            woken
        })
    }

    fn wake(
        &mut self,
        watch: Watch,
        entries: &[pollfd; 3],
        in_recv: bool,
        slept: Result<usize>,
        restart: bool,
    ) -> Result<()> {
        let socket = self.socket()?;
        socket.waiting().unwatch(watch, entries[1].revents != 0);
        match slept {
            Err(Errno::RESTART) if restart && O::handlers_restart() => {}
            Err(Errno::RESTART | Errno::INTR) => return Err(Errno::INTR),
            // That was the real socket's time-out, and not the program's.
            Err(Errno::AGAIN) if socket.lending().is_relayed() => {}
            Err(Errno::AGAIN) => return Err(Errno::AGAIN),
            // The count is stale if another thread read meanwhile, so only an error is news.
            Err(errno) if in_recv && errno != Errno::BADF => _ = socket.reader().learn(Err(errno)),
            Ok(1..) if in_recv => socket.heard_from_peer(),
            _ => {}
        }
        let events = socket.true_events(entries[0].revents);
        if in_recv || events != 0 {
            socket.note_kernel_event(events & (libc::POLLHUP | libc::POLLERR) != 0);
        }
        Ok(())
    }
}

/// Keeps the socket open while `calls` makes several of the program's calls on it.
pub fn batch<O: Os>(
    caller: Caller<'_, O>,
    id: SocketId,
    calls: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let conn = caller.registry.lock(id).ok_or(UNKNOWN)?;
    Call::holding(caller, conn, Direction::Out, 0).unlocked(|_| (), |undo| O::outside(undo, calls))
}

/// Without a lane this asks the kernel.
pub fn mode_of<O: Os>(socket: &Socket<O>) -> Blocking {
    let state = socket.state();
    if state.has_lane() { state.blocking() } else { Blocking::of::<O>(state.fd()) }
}

pub fn abandon_read<O: Os>(socket: &mut Socket<O>) {
    socket.reader().end_raw(0);
}

/// It has written an unknown number of bytes.
pub fn abandon_write<O: Os>(socket: &mut Socket<O>) {
    socket.pin(Reason::UnseenIo);
}

/// Returns the events to sleep for and the longest sleep, or `None` if there is no need to.
fn watch<O: Os>(
    socket: &mut Socket<O>,
    awaited: Awaited,
    sleep: &mut Sleep,
) -> Option<(Watch, i16, Nanos)> {
    let watch = socket.waiting().watch(
        matches!(awaited, Awaited::Bytes(_)),
        awaited == Awaited::Bytes(1),
        sleep,
    );
    let (events, nap) = match awaited {
        Awaited::Bytes(1) if socket.reader().lane_is_readable() => (0, 0),
        Awaited::Bytes(1) => (POLLIN, NEVER),
        Awaited::Bytes(_) => (0, MILLISECOND),
        Awaited::KernelRoom => (POLLOUT, NEVER),
        Awaited::LaneRoom => match socket.writer().writable() {
            Writable::NotFor(nap) => (0, nap),
            // TCP has yet to take what the lane owes it.
            Writable::AskKernel if !socket.writer().yield_to_tcp() => (0, MILLISECOND),
            _ => (0, 0),
        },
    };
    let nap = nap.min(watch.longest_sleep());
    if nap == 0 || socket.state().has_error() {
        socket.waiting().unwatch(watch, false);
        return None;
    }
    Some((watch, events, nap))
}

impl<O: Os> Drop for Call<'_, O> {
    #[inline]
    fn drop(&mut self) {
        let registry = self.caller.registry;
        if self.counted
            && let Ok(conn) = self.conn()
        {
            conn.end_call(registry.context());
        }
        if let Some(file) = self.file {
            self.guard = None;
            file.end(registry);
        }
    }
}
