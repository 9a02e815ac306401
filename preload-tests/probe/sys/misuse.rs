//! Calls with arguments that are odd or wrong. None may take or send more than it says.

use std::ptr::{null, null_mut};

use libc::*;

use super::{Fd, Plain, Result, new_pipe};

pub type Attempt = (&'static str, fn(Fd) -> Result);

fn nowhere<T>() -> *mut T {
    std::ptr::without_provenance_mut(8)
}

fn with_vector(call: impl FnOnce(&mut iovec) -> Result) -> Result {
    let mut byte = b'!';
    call(&mut iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 })
}

fn with_message(change: fn(&mut msghdr), call: impl FnOnce(&mut msghdr) -> Result) -> Result {
    with_vector(|part| {
        let mut message = msghdr { msg_iov: part, msg_iovlen: 1, ..Plain::zeroed() };
        change(&mut message);
        call(&mut message)
    })
}

fn send_changed(fd: Fd, change: fn(&mut msghdr)) -> Result {
    with_message(change, |message| call!(sendmsg(fd.0, message, 0)))
}

fn receive_changed(fd: Fd, change: fn(&mut msghdr)) -> Result {
    with_message(change, |message| call!(recvmsg(fd.0, message, MSG_DONTWAIT)))
}

pub const WITH_NO_ROOM: [Attempt; 4] = [
    ("recvmsg, no parts", |fd| receive_changed(fd, |message| message.msg_iovlen = 0)),
    ("recvmsg, an empty part", |fd| fd.recvmsg(&[0], MSG_DONTWAIT).map(|got| got.data.0.len())),
    ("recv", |fd| fd.recv_into(&mut [], MSG_DONTWAIT)),
    ("readv", |fd| fd.readv(&[0]).map(|got| got.0.len())),
];

pub const WRONG: [Attempt; 15] = [
    ("readv", |fd| call!(readv(fd.0, nowhere(), 1))),
    ("writev", |fd| call!(writev(fd.0, nowhere(), 1))),
    ("recvmsg", |fd| call!(recvmsg(fd.0, nowhere(), 0))),
    ("sendmsg", |fd| call!(sendmsg(fd.0, nowhere(), 0))),
    ("sendmmsg", |fd| call!(sendmmsg(fd.0, nowhere(), 1, 0))),
    ("poll", |_| call!(poll(nowhere(), 1, 0))),
    ("select", |fd| call!(select(fd.0 + 1, nowhere(), null_mut(), null_mut(), null_mut()))),
    ("setsockopt", |fd| call!(setsockopt(fd.0, SOL_SOCKET, SO_KEEPALIVE, nowhere(), 4))),
    ("sendto's address", |fd| call!(sendto(fd.0, c"!".as_ptr().cast(), 1, 0, nowhere(), 16))),
    ("sendmsg's control", |fd| send_changed(fd, |message| message.msg_controllen = 64)),
    ("sendmsg's name", |fd| {
        send_changed(fd, |message| (message.msg_name, message.msg_namelen) = (nowhere(), 16))
    }),
    ("recvmsg's name", |fd| {
        receive_changed(fd, |message| (message.msg_name, message.msg_namelen) = (nowhere(), !0))
    }),
    ("too many parts", |fd| receive_changed(fd, |message| message.msg_iovlen = 1025)),
    ("recvfrom with no length", |fd| {
        with_vector(|part| call!(recvfrom(fd.0, part.iov_base, 1, 0, nowhere(), null_mut())))
    }),
    ("preadv2 at an offset", |fd| with_vector(|part| call!(preadv2(fd.0, part, 1, 0, 0)))),
];

pub const UNKNOWN_FLAGS: [Attempt; 2] = [
    ("preadv2", |fd| with_vector(|part| call!(preadv2(fd.0, part, 1, -1, 1 << 30)))),
    ("pwritev2", |fd| with_vector(|part| call!(pwritev2(fd.0, part, 1, -1, 1 << 30)))),
];

/// What moves a file's bytes, and has no hook because Linux refuses it on a socket.
pub const REFUSED: [Attempt; 9] = [
    ("pread", |fd| with_vector(|part| call!(pread(fd.0, part.iov_base, 1, 0)))),
    ("pwrite", |fd| with_vector(|part| call!(pwrite(fd.0, part.iov_base, 1, 0)))),
    ("preadv", |fd| with_vector(|part| call!(preadv(fd.0, part, 1, 0)))),
    ("pwritev", |fd| with_vector(|part| call!(pwritev(fd.0, part, 1, 0)))),
    ("tee", |fd| call!(tee(fd.0, new_pipe()[1].0, 1, 0))),
    ("vmsplice", |fd| with_vector(|part| call!(vmsplice(fd.0, part, 1, 0)))),
    ("copy_file_range", |fd| call!(copy_file_range(fd.0, null_mut(), fd.0, null_mut(), 1, 0))),
    ("readahead", |fd| call!(readahead(fd.0, 0, 1))),
    ("open", |fd| {
        let path = format!("/proc/self/fd/{}\0", fd.0);
        call!(open(path.as_ptr().cast(), O_RDWR, null::<c_void>()))
    }),
];
