//! Memory that faults, and the calls that are given it.

use std::ptr::{null, null_mut};

use libc::*;

use super::{Epoll, Fd, Plain, Result, new_file};

/// A multiple of every page size.
pub const BAD_LENGTH: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Unmapped,
    NoAccess,
    Truncated,
    ReadOnly,
}

impl Flaw {
    pub const UNREADABLE: [Self; 3] = [Self::Unmapped, Self::NoAccess, Self::Truncated];
    pub const ALL: [Self; 4] = [Self::Unmapped, Self::NoAccess, Self::Truncated, Self::ReadOnly];
}

/// An address in a mapping that is never removed, or one that is not mapped.
#[derive(Clone, Copy)]
pub struct Place(usize);

/// A call that is given a place where it expects something other than payload.
pub type Misplaced = (&'static str, fn(Fd, Place) -> Result);

impl Place {
    pub const NULL: Self = Self(0);
    pub const NON_CANONICAL: Self = Self(0x00ff_0000_0000_0000);

    /// Maps `contents`, which end where [`BAD_LENGTH`] flawed bytes begin. Returns their start.
    pub fn flawed_after(contents: &[u8], flaw: Flaw) -> Self {
        if flaw == Flaw::Unmapped && contents.is_empty() {
            // A hole could be filled by the next mapping.
            return Self(2 * 4096);
        }
        let good = contents.len().next_multiple_of(BAD_LENGTH);
        let file =
            new_file(&[&vec![0; good - contents.len()], contents, &[0; BAD_LENGTH]].concat());
        let access = PROT_READ | PROT_WRITE;
        let start = call!(mmap(null_mut(), good + BAD_LENGTH, access, MAP_SHARED, file.0, 0));
        let edge = Self(start.unwrap() + good);
        match flaw {
            Flaw::Unmapped | Flaw::NoAccess => call!(mprotect(edge.at(), BAD_LENGTH, PROT_NONE)),
            Flaw::ReadOnly => call!(mprotect(edge.at(), BAD_LENGTH, PROT_READ)),
            Flaw::Truncated => call!(ftruncate(file.0, good as off_t)),
        }
        .unwrap();
        file.close().unwrap();
        Self(edge.0 - contents.len())
    }

    pub fn flawed(flaw: Flaw) -> Self {
        Self::flawed_after(&[], flaw)
    }

    fn at<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// The first `length` bytes, which must be good.
    pub fn contents(self, length: usize) -> Vec<u8> {
        // SAFETY: the mapping is never removed.
        unsafe { std::slice::from_raw_parts(self.at(), length) }.to_vec()
    }

    /// Puts `value` here, and then makes its page read-only.
    fn frozen<T>(value: T) -> Self {
        let place = Self::flawed_after(&[0; BAD_LENGTH], Flaw::NoAccess);
        // SAFETY: that many bytes are good, and aligned.
        unsafe { place.at::<T>().write(value) };
        call!(mprotect(place.at(), BAD_LENGTH, PROT_READ)).unwrap();
        place
    }
}

impl Fd {
    pub fn send_from(self, place: Place, length: usize, flags: c_int) -> Result {
        call!(send(self.0, place.at(), length, flags))
    }

    pub fn recv_at(self, place: Place, length: usize, flags: c_int) -> Result {
        call!(recv(self.0, place.at(), length, flags))
    }

    /// Its first part is good.
    pub fn writev_from(self, place: Place) -> Result {
        let parts = [part(c"good".as_ptr().cast_mut().cast(), 4), part(place.at(), 4)];
        call!(writev(self.0, parts.as_ptr(), 2))
    }

    /// Its first part is good, and takes one byte.
    pub fn readv_at(self, place: Place) -> Result {
        let mut byte = 0_u8;
        let parts = [part((&raw mut byte).cast(), 1), part(place.at(), 100)];
        call!(readv(self.0, parts.as_ptr(), 2))
    }
}

fn part(iov_base: *mut c_void, iov_len: usize) -> iovec {
    iovec { iov_base, iov_len }
}

fn with_message(change: impl FnOnce(&mut msghdr), call: impl FnOnce(msghdr) -> Result) -> Result {
    let mut byte = b'!';
    let mut only = part((&raw mut byte).cast(), 1);
    let mut message = msghdr { msg_iov: &mut only, msg_iovlen: 1, ..Plain::zeroed() };
    change(&mut message);
    call(message)
}

fn send_changed(fd: Fd, change: impl FnOnce(&mut msghdr)) -> Result {
    with_message(change, |message| call!(sendmsg(fd.0, &message, 0)))
}

fn wait_at(fd: Fd, place: Place) -> Result {
    let set = Epoll::watching(fd, EPOLLIN | EPOLLONESHOT);
    let outcome = call!(epoll_wait(set.0.0, place.at(), 4, 0));
    note!(set.wait(0), set.0.close());
    outcome
}

pub const UNREADABLE_ARGUMENTS: [Misplaced; 16] = [
    ("readv", |fd, place| call!(readv(fd.0, place.at(), 1))),
    ("writev", |fd, place| call!(writev(fd.0, place.at(), 1))),
    ("recvmsg", |fd, place| call!(recvmsg(fd.0, place.at(), 0))),
    ("sendmsg", |fd, place| call!(sendmsg(fd.0, place.at(), 0))),
    ("recvmmsg", |fd, place| call!(recvmmsg(fd.0, place.at(), 1, 0, null_mut()))),
    ("sendmmsg", |fd, place| call!(sendmmsg(fd.0, place.at(), 1, 0))),
    ("parts", |fd, place| send_changed(fd, |it| it.msg_iov = place.at())),
    ("name", |fd, place| send_changed(fd, |it| (it.msg_name, it.msg_namelen) = (place.at(), 16))),
    ("control", |fd, place| {
        send_changed(fd, |it| (it.msg_control, it.msg_controllen) = (place.at(), 32))
    }),
    ("poll", |_, place| call!(poll(place.at(), 1, 0))),
    ("select", |fd, place| call!(select(fd.0 + 1, place.at(), null_mut(), null_mut(), null_mut()))),
    ("ppoll's mask", |fd, place| {
        call!(ppoll(&mut pollfd { fd: fd.0, events: POLLIN, revents: 0 }, 1, null(), place.at()))
    }),
    ("epoll_ctl", |fd, place| {
        call!(epoll_ctl(Epoll::create().0.0, EPOLL_CTL_ADD, fd.0, place.at()))
    }),
    ("epoll_wait", wait_at),
    ("setsockopt", |fd, place| call!(setsockopt(fd.0, SOL_TCP, TCP_NODELAY, place.at(), 4))),
    ("FIONBIO", |fd, place| call!(ioctl(fd.0, FIONBIO, place.at::<c_int>()))),
];

pub const READ_ONLY_RESULTS: [Misplaced; 7] = [
    ("epoll_wait", wait_at),
    ("FIONREAD", |fd, place| call!(ioctl(fd.0, FIONREAD, place.at::<c_int>()))),
    ("getsockopt", |fd, place| call!(getsockopt(fd.0, SOL_TCP, TCP_NODELAY, place.at(), &mut 4))),
    ("poll", |fd, _| {
        call!(poll(Place::frozen(pollfd { fd: fd.0, events: POLLIN, revents: 0 }).at(), 1, 0))
    }),
    ("select", |fd, _| {
        let set = Place::frozen(1_u128 << fd.0);
        call!(select(fd.0 + 1, set.at(), null_mut(), null_mut(), null_mut()))
    }),
    ("recvmsg", |fd, _| with_message(|_| (), |it| call!(recvmsg(fd.0, Place::frozen(it).at(), 0)))),
    ("recvfrom", |fd, place| {
        let length = Place::frozen(16);
        call!(recvfrom(fd.0, [0_u8].as_mut_ptr().cast(), 1, 0, place.at(), length.at()))
    }),
];
