//! Descriptors with a label, sent over a Unix socket without blocking.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

const MOST: usize = 3;

pub fn send(socket: impl AsFd, label: u64, content: impl AsFd) -> Result<(), Errno> {
    send_all(socket, label, &[content.as_fd()])
}

pub fn send_all(socket: impl AsFd, label: u64, content: &[BorrowedFd<'_>]) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(content));
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    net::sendmsg(socket, &[IoSlice::new(&label.to_le_bytes())], &mut control, flags).map(drop)
}

/// Fails with EBADMSG if what came is not a parcel, or no descriptor was free for it, and with
/// ECONNRESET if the sender has hung up.
pub fn receive(socket: impl AsFd) -> Result<(u64, OwnedFd), Errno> {
    receive_with(socket, RecvFlags::empty())
}

pub fn receive_with(socket: impl AsFd, flags: RecvFlags) -> Result<(u64, OwnedFd), Errno> {
    receive_all(socket, flags).map(|(label, first, _)| (label, first))
}

/// The label, the first descriptor, and the other two if both came.
pub fn receive_all(
    socket: impl AsFd,
    flags: RecvFlags,
) -> Result<(u64, OwnedFd, Option<[OwnedFd; 2]>), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut label = [0; 8];
    let flags = flags | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let message = net::recvmsg(socket, &mut [IoSliceMut::new(&mut label)], &mut control, flags)?;
    let content = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut all) => Some((all.next()?, all.next().zip(all.next()))),
        _ => None,
    });
    match content {
        Some((first, others)) if message.bytes == label.len() => {
            Ok((u64::from_le_bytes(label), first, others.map(Into::into)))
        }
        None if message.bytes == 0 => Err(Errno::CONNRESET),
        _ => Err(Errno::BADMSG),
    }
}
