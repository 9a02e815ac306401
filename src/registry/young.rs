//! A young socket with its place in one epoll set. Whatever else happens to it makes it mature.

use std::sync::Arc;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLONESHOT, epoll_event};
use rsrust_os::{Os, Result};
use rsrust_socket::{Context, Socket, Young};

use crate::connection::Connection;
use crate::sets::{Control, PLAIN, Set};
use crate::table::Table;

pub struct YoungConnection<O: Os> {
    socket: Young,
    /// The set knows whose data this is, and leaves the events to the kernel.
    entry: Option<(Arc<Set<O>>, epoll_event)>,
}

impl<O: Os> YoungConnection<O> {
    #[inline]
    pub(crate) fn new(socket: Young) -> Self {
        Self { socket, entry: None }
    }

    #[inline(always)]
    pub fn socket(&mut self) -> &mut Young {
        &mut self.socket
    }

    /// An epoll_ctl, which `real` makes. `None` if the connection must mature first.
    #[inline]
    pub fn control(
        &mut self,
        table: &Table<O>,
        Control { set, operation, event, .. }: Control,
        real: impl FnOnce() -> Result<usize>,
    ) -> Option<Result<usize>> {
        // Only a member notices that a one-shot has fired.
        let event = event.filter(|event| event.events & EPOLLONESHOT as u32 == 0);
        match (&mut self.entry, operation, event) {
            (None, EPOLL_CTL_ADD, Some(event)) => self.join(table.epoll(set)?, event, real),
            (Some((known, old)), EPOLL_CTL_MOD, Some(event))
                if known.fd() == set && { old.u64 } == { event.u64 } =>
            {
                // A level-triggered entry has nothing to re-arm, so the kernel would do nothing.
                let is_idle = { old.events } == { event.events } && event.events & !PLAIN == 0;
                Some(if is_idle { Ok(0) } else { real().inspect(|_| *old = event) })
            }
            (Some((known, _)), EPOLL_CTL_DEL, _) if known.fd() == set => {
                Some(real().inspect(|_| self.leave()))
            }
            _ => None,
        }
    }

    #[inline]
    fn join(
        &mut self,
        set: Arc<Set<O>>,
        event: epoll_event,
        real: impl FnOnce() -> Result<usize>,
    ) -> Option<Result<usize>> {
        set.name_if_unused(event.u64, self.socket.id()).then_some(())?;
        self.entry = Some((set, event));
        Some(real().inspect_err(|_| self.leave()))
    }

    #[inline]
    pub(crate) fn leave(&mut self) {
        if let Some((set, event)) = self.entry.take() {
            set.unname_socket(event.u64, self.socket.id());
        }
    }

    pub(crate) fn mature(self, context: &Arc<Context<O>>) -> Box<Connection<O>> {
        let fd = self.socket.fd();
        let mut conn = Box::new(Connection::new(Socket::new(context, self.socket)));
        if let Some((set, event)) = self.entry.filter(|(set, _)| set.fd() >= 0) {
            let (socket, members) = conn.parts();
            members.take_over(socket, (set, fd), event);
        }
        conn
    }
}
