//! One call's hold on a connection, across the times when it must let go of the lock.

use libc::{POLLIN, POLLOUT, pollfd};

use crate::sockets::connection::{Connection, Guard, Handle};
use crate::sockets::lane::Writable;
use crate::sockets::wait::Watch;
use crate::sys::clock::{self, NEVER, Nanos};
use crate::sys::section::Section;
use crate::sys::{Errno, Result, blocking};

pub struct Call<'a> {
    pub section: &'a Section,
    handle: Handle,
    guard: Option<Guard>,
    /// Counted in the connection's `calls`.
    counted: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(section: &'a Section, handle: Handle) -> Self {
        Self { section, handle, guard: None, counted: false }
    }

    /// Takes the lock if need be. Fails with EBADF if the socket has been closed.
    #[inline(always)]
    pub fn conn(&mut self) -> Result<&mut Connection> {
        if self.guard.is_none() {
            self.guard = self.handle.claim();
        }
        self.guard.as_deref_mut().ok_or(Errno::BADF)
    }

    #[inline]
    pub fn unlock(&mut self) {
        if let Some(mut conn) = self.guard.take()
            && !self.counted
            && conn.lane.is_some()
        {
            conn.calls += 1;
            self.counted = true;
        }
    }

    /// Runs `work` without the lock. It gets what must be done if it never returns: `undo`, and
    /// the end of this call.
    pub fn unlocked<T>(
        &mut self,
        undo: impl Fn(&mut Connection),
        work: impl FnOnce(&dyn Fn()) -> T,
    ) -> T {
        self.unlock();
        let (handle, counted) = (self.handle, self.counted);
        work(&|| {
            handle.with(|conn| {
                undo(conn);
                if counted {
                    conn.end_call();
                }
            });
        })
    }

    /// Sleeps until a receive or a send, as `events` says, may get further. Fails as a blocking
    /// call on TCP would: with EAGAIN at the `deadline` of a time-out, or with EINTR. `restart`
    /// is false once the call has moved bytes.
    pub fn sleep(
        &mut self,
        events: i16,
        wanted: usize,
        deadline: Nanos,
        restart: bool,
    ) -> Result<()> {
        let mut span = clock::until(deadline);
        if span == 0 {
            return Err(Errno::AGAIN);
        }
        let (section, conn) = (self.section, self.conn()?);
        let Some(watch) = conn.watch(events == POLLIN) else { return Ok(()) };
        let ready = match events {
            POLLIN => wanted == 1 && conn.lane_is_readable(),
            _ => match conn.writable() {
                Writable::NotFor(nap) => {
                    span = span.min(nap);
                    false
                }
                _ => true,
            },
        };
        if ready || conn.common.error.is_some() {
            conn.unwatch(watch, false);
            return Ok(());
        }
        let fd = conn.fd;
        // The kernel's own recv gives exact time-outs and restarts, and outlives a close.
        let in_recv = events == POLLIN && watch.channel.is_none() && wanted == 1 && restart;
        let mut entries = [pollfd { fd, events: events & !POLLOUT, revents: 0 }, watch.entry()];
        if wanted > 1 {
            (entries[0].events, span) = (0, span.min(clock::MILLISECOND));
        }
        let undo = |conn: &mut Connection| conn.unwatch(watch, true);
        let slept = self.unlocked(undo, |undo| {
            section.sleep(undo, || match in_recv {
                true => blocking::peek(fd, 1),
                false => blocking::poll(&mut entries, span, None).map_err(|_| Errno::RESTART),
            })
        });
        self.wake(watch, &entries, in_recv, slept, restart && deadline == NEVER)
    }

    fn wake(
        &mut self,
        watch: Watch,
        entries: &[pollfd; 2],
        in_recv: bool,
        slept: Result<usize>,
        restart: bool,
    ) -> Result<()> {
        let (section, conn) = (self.section, self.conn()?);
        conn.unwatch(watch, entries[1].revents != 0);
        match slept {
            Err(Errno::RESTART) if restart && section.handlers_restart() => {}
            Err(Errno::RESTART | Errno::INTR) => return Err(Errno::INTR),
            Err(Errno::AGAIN) => return Err(Errno::AGAIN),
            // The count is stale if another thread read meanwhile, so only an error is news.
            Err(errno) if in_recv && errno != Errno::BADF => drop(conn.learn(Err(errno))),
            _ => {}
        }
        if in_recv && matches!(slept, Ok(1..)) {
            // The peer has just shown that it is alive.
            conn.send_checked = clock::now();
        }
        conn.kernel_has_news = in_recv || entries[0].revents != 0;
        if entries[0].revents & (libc::POLLHUP | libc::POLLERR) != 0 {
            conn.check_peer();
        }
        Ok(())
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.counted
            && let Ok(conn) = self.conn()
        {
            conn.end_call();
        }
    }
}
