//! Keeps the peer told how to reach us, and notices when it is gone.

use std::os::fd::RawFd;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Memory, Word};
use rsrust_status::Reason;
use rustix::net::Shutdown;

use super::Lane;
use crate::sockets::connection::Connection;
use crate::sys::{self, Errno};

impl Connection {
    /// Admits the lane once every reader knows of it, and asks for the bell while anyone sleeps
    /// in the kernel. After asking, look at the lane again before sleeping.
    #[inline(always)]
    pub fn sync_gate(&mut self) {
        let common = &mut self.common;
        let admit = common.terms & Gate::ADMIT != 0 || common.raw_readers == 0;
        match &mut self.lane {
            Some(Lane::Shm(shm)) if admit => {
                let bell = common.sleepers > 0 || !common.waits_seen;
                let terms = Gate::ADMIT | if bell { Gate::BELL } else { 0 };
                if terms & !common.terms != 0 {
                    shm.incoming().set_terms(terms);
                } else if terms != common.terms {
                    shm.incoming().clear_terms(Gate::BELL);
                }
                common.terms = terms;
            }
            // RDMA has no bell: every sleeper must be one that we can wake.
            Some(Lane::Rdma(link)) if admit && common.terms == 0 && common.waits_seen => {
                let in_epoll = self.members.iter().filter(|member| member.is_counted()).count();
                if common.sleepers as usize == in_epoll {
                    common.terms = Gate::ADMIT;
                    link.admit();
                }
            }
            _ => {}
        }
    }

    /// Tells the peer what we have put on TCP, and whether a FIN is ours.
    #[inline]
    pub fn publish_progress(&self) {
        if let Some(Lane::Shm(shm)) = &self.lane {
            shm.publish_tcp_sent(self.common.tcp_sent, self.common.raw_writers == 0);
            if self.common.write_shut {
                shm.outgoing().store(Word::Finished, 1);
            }
        }
    }

    /// Takes in what the lane has to say. Returns whether TCP holds nothing but what is known.
    #[inline]
    pub fn refresh(&mut self) -> bool {
        match &self.lane {
            Some(Lane::Shm(shm)) => {
                let (known, exact) = shm.peer_tcp_sent();
                self.common.tcp.known = self.common.tcp.known.max(known);
                let closed = shm.incoming().gate().is_closed();
                if closed && self.common.retiring.is_none() {
                    self.retire(Reason::PeerLeft);
                }
                if !exact {
                    self.withdraw_if_ignored();
                }
                exact && !closed && self.common.retiring.is_none()
            }
            Some(Lane::Rdma(_)) => self.pump_link(),
            None => false,
        }
    }

    /// Asks the kernel whether the peer has died, which a lane in shared memory does not show.
    pub fn check_peer(&mut self) {
        if self.lane.is_some() && self.common.retiring.is_none() {
            self.withdraw_if_ignored();
            let events = sys::poll_now(self.fd, libc::POLLRDHUP);
            if events & (libc::POLLHUP | libc::POLLERR) != 0 && !self.common.write_shut {
                self.retire(Reason::PeerLeft);
            } else if events != 0 {
                self.saw_fin(events & libc::POLLERR != 0);
            }
        }
    }

    /// The kernel's stream has ended. A FIN that the peer did not announce is its death, and had
    /// it died with unread bytes on TCP, the kernel would have sent a reset instead.
    pub fn saw_fin(&mut self, by_reset: bool) {
        let Some(Lane::Shm(shm)) = &self.lane else { return };
        let announced = shm.peer_has_finished() || shm.outgoing().gate().is_closed();
        if by_reset {
            self.retire(Reason::PeerLeft);
        } else if !announced && !self.common.read_shut {
            let unread = self.common.sender.is_drained(&shm.outgoing()) != Ok(true);
            if unread && !self.common.last_rung {
                self.common.error.get_or_insert(Errno::CONNRESET);
                shut_both(self.fd);
            }
            self.retire(Reason::PeerLeft);
        }
    }
}

fn shut_both(fd: RawFd) {
    let _ = rustix::net::shutdown(sys::borrow(fd), Shutdown::Both);
}
