//! Every call that sends and every call that receives, behind one signature each.

use crate::data::Data;
use crate::sys::{Fd, Result, new_file, new_pipe};

type Sender = fn(Fd, &[u8]) -> Result;
type Receiver = fn(Fd, usize) -> Result<Data>;

/// For messages that fit in a pipe.
pub const SENDERS: [(&str, Sender); 9] = [
    ("write", Fd::write),
    ("send", |socket, bytes| socket.send(bytes, 0)),
    ("sendto", Fd::sendto),
    ("writev", |socket, bytes| socket.writev(&halves(bytes))),
    ("pwritev2", |socket, bytes| socket.pwritev2(&halves(bytes))),
    ("sendmsg", |socket, bytes| socket.sendmsg(&halves(bytes), 0)),
    ("sendmmsg", |socket, bytes| Ok(socket.sendmmsg(&[bytes])?[0] as usize)),
    ("sendfile", |socket, bytes| {
        let file = new_file(bytes);
        then_close(socket.sendfile_from(file, None, bytes.len()), &[file])
    }),
    ("splice", |socket, bytes| {
        let [reader, writer] = new_pipe();
        writer.send_all(bytes);
        then_close(socket.splice_from(reader, bytes.len(), 0), &[reader, writer])
    }),
];

pub const RECEIVERS: [(&str, Receiver); 11] = [
    ("read", Fd::read),
    ("recv", |socket, length| socket.recv(length, 0)),
    ("recvfrom", |socket, length| Ok(socket.recvfrom(length)?.0)),
    ("readv", |socket, length| socket.readv(&[length / 2, length.div_ceil(2)])),
    ("preadv2", |socket, length| socket.preadv2(&[length / 2, length.div_ceil(2)], 0)),
    ("recvmsg", |socket, length| Ok(socket.recvmsg(&[length / 2, length.div_ceil(2)], 0)?.data)),
    ("recvmmsg", |socket, length| Ok(socket.recvmmsg(&[length], 0)?.remove(0))),
    ("__read_chk", Fd::read_chk),
    ("__recv_chk", Fd::recv_chk),
    ("__recvfrom_chk", Fd::recvfrom_chk),
    ("splice", |socket, length| {
        let [reader, writer] = new_pipe();
        let moved = writer.splice_from(socket, length, 0);
        then_close(moved.map(|length| reader.recv_exactly(length)), &[reader, writer])
    }),
];

fn halves(bytes: &[u8]) -> [&[u8]; 2] {
    bytes.split_at(bytes.len() / 2).into()
}

fn then_close<T>(result: T, descriptors: &[Fd]) -> T {
    for descriptor in descriptors {
        descriptor.close().unwrap();
    }
    result
}
