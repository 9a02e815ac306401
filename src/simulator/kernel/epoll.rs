//! epoll, with Linux's list of ready members: a member joins it when its file wakes, and is polled
//! again when it is reported.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLLERR, EPOLLET, EPOLLHUP, EPOLLONESHOT, epoll_event};
use rsrust_os::{Errno, Result};

use super::{FileId, Kernel, Kind};

pub(super) const ANY_EVENT: i16 = -1;
const MODES: u32 = (EPOLLET | EPOLLONESHOT) as u32;

/// A member is known by its file and by the number under which it was added.
type Key = (FileId, RawFd);

#[derive(Clone, Copy)]
struct Member {
    key: Key,
    events: u32,
    data: u64,
}

#[derive(Default)]
pub struct Epoll {
    members: Vec<Member>,
    ready: VecDeque<Key>,
}

impl Epoll {
    fn member(&mut self, key: Key) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.key == key)
    }

    fn mark_ready(&mut self, key: Key) {
        if !self.ready.contains(&key) {
            self.ready.push_back(key);
        }
    }

    fn remove(&mut self, is_chosen: impl Fn(Key) -> bool) {
        self.members.retain(|member| !is_chosen(member.key));
        self.ready.retain(|key| !is_chosen(*key));
    }
}

impl Kernel {
    fn epoll(&mut self, set: FileId) -> Result<&mut Epoll> {
        match self.kind(set) {
            Kind::Epoll(set) => Ok(set),
            _ => Err(Errno::INVAL),
        }
    }

    pub fn epoll_control(
        &mut self,
        set: FileId,
        operation: c_int,
        key: Key,
        events: u32,
        data: u64,
    ) -> Result<()> {
        let member = Member { key, events: events | (EPOLLERR | EPOLLHUP) as u32, data };
        let epoll = self.epoll(set)?;
        match (operation, epoll.member(key)) {
            (EPOLL_CTL_ADD, Some(_)) => return Err(Errno::EXIST),
            (EPOLL_CTL_ADD, None) => epoll.members.push(member),
            (_, None) => return Err(Errno::NOENT),
            (EPOLL_CTL_MOD, Some(old)) => *old = member,
            (_, Some(_)) => {
                epoll.remove(|other| other == key);
                return Ok(());
            }
        }
        if !self.files[key.0.0].watchers.contains(&set) {
            self.files[key.0.0].watchers.push(set);
        }
        if self.events_of(member) != 0 {
            self.epoll(set)?.mark_ready(key);
            self.wake(set, libc::POLLIN);
        }
        Ok(())
    }

    pub fn epoll_take(&mut self, set: FileId, into: &mut [epoll_event]) -> Result<usize> {
        let mut count = 0;
        for _ in 0..self.epoll(set)?.ready.len() {
            let Some(slot) = into.get_mut(count) else { break };
            let epoll = self.epoll(set)?;
            let key = epoll.ready.pop_front().expect("it was counted");
            let member = *epoll.member(key).expect("only members are ready");
            let events = self.events_of(member);
            if events == 0 {
                continue;
            }
            (*slot, count) = (epoll_event { events, u64: member.data }, count + 1);
            let epoll = self.epoll(set)?;
            if member.events & EPOLLONESHOT as u32 != 0 {
                epoll.member(key).expect("it is still there").events &= MODES;
            } else if member.events & EPOLLET as u32 == 0 {
                epoll.mark_ready(key);
            }
        }
        Ok(count)
    }

    pub(super) fn epoll_has_events(&mut self, set: FileId) -> bool {
        let Ok(epoll) = self.epoll(set) else { return false };
        let is_ready = |member: &&Member| epoll.ready.contains(&member.key);
        let ready: Vec<_> = epoll.members.iter().filter(is_ready).copied().collect();
        ready.into_iter().any(|member| self.events_of(member) != 0)
    }

    fn events_of(&mut self, member: Member) -> u32 {
        u32::from(self.events(member.key.0) as u16) & member.events
    }

    /// Tells the file's sleepers and epoll sets that these events may have come.
    pub(super) fn wake(&mut self, file: FileId, events: i16) {
        self.note_change();
        for index in 0..self.files[file.0].watchers.len() {
            let set = self.files[file.0].watchers[index];
            let Ok(epoll) = self.epoll(set) else { continue };
            let cares = |member: &&Member| {
                member.key.0 == file && member.events & u32::from(events as u16) != 0
            };
            let woken: Vec<_> =
                epoll.members.iter().filter(cares).map(|member| member.key).collect();
            woken.iter().for_each(|key| epoll.mark_ready(*key));
            if !woken.is_empty() {
                self.wake(set, libc::POLLIN);
            }
        }
    }

    pub(super) fn leave_epoll_sets(&mut self, file: FileId) {
        for set in std::mem::take(&mut self.files[file.0].watchers) {
            self.epoll(set).expect("a watcher is a set").remove(|key| key.0 == file);
        }
    }
}
