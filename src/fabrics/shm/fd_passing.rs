//! Messages that carry descriptors over a Unix socket, without blocking.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rsrust_lane::segment::Shape;
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// An offer of a link: its memory, and the doorbells of both ends.
const MOST: usize = 1 + 2 * Shape::MOST_DOORBELLS;

pub struct Message {
    pub len: usize,
    pub files: Vec<OwnedFd>,
    /// It had more files than there was room or numbers for.
    pub is_cut_short: bool,
}

pub fn send(socket: impl AsFd, label: u64, content: impl AsFd) -> Result<(), Errno> {
    send_all(socket, &label.to_le_bytes(), &[content.as_fd()])
}

pub fn send_all(socket: impl AsFd, bytes: &[u8], files: &[BorrowedFd<'_>]) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(files));
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, flags).map(drop)
}

/// Fails with EBADMSG if what came is not a label and a file, or no descriptor was free for it, and
/// with ECONNRESET if the sender has hung up.
pub fn receive_with(socket: impl AsFd, flags: RecvFlags) -> Result<(u64, OwnedFd), Errno> {
    let mut label = [0; 8];
    let Message { len, files, .. } = receive_all(socket, &mut label, flags)?;
    match files.into_iter().next() {
        Some(file) if len == label.len() => Ok((u64::from_le_bytes(label), file)),
        None if len == 0 => Err(Errno::CONNRESET),
        _ => Err(Errno::BADMSG),
    }
}

pub fn receive_all(socket: impl AsFd, into: &mut [u8], flags: RecvFlags) -> Result<Message, Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = flags | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let message = net::recvmsg(socket, &mut [IoSliceMut::new(into)], &mut control, flags)?;
    let mut files = Vec::new();
    for part in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = part {
            files.extend(rights);
        }
    }
    Ok(Message {
        len: message.bytes,
        files,
        is_cut_short: message.flags.contains(ReturnFlags::CTRUNC),
    })
}

/// The next message's length, and whether anything is attached to it. Takes neither.
pub fn peek(socket: impl AsFd, into: &mut [u8]) -> Result<(usize, bool), Errno> {
    let (mut no_room, flags) =
        (RecvAncillaryBuffer::default(), RecvFlags::PEEK | RecvFlags::DONTWAIT);
    let message = net::recvmsg(socket, &mut [IoSliceMut::new(into)], &mut no_room, flags)?;
    Ok((message.bytes, message.flags.contains(ReturnFlags::CTRUNC)))
}
