//! Stands in for one end of another connection at its shared-memory rendezvous.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{self, AddressFamily, RecvAncillaryBuffer, RecvFlags, SendAncillaryBuffer};
use rustix::net::{SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketType};

use crate::endpoint::{Endpoint, wait_for};

const OFFER_LABEL: u64 = 1;

/// Makes or takes one call, and prints what came of it.
pub fn run(endpoint: &Endpoint, client_port: u16) {
    let (ip, server_port) = (endpoint.address.ip(), endpoint.address.port());
    let name = format!("rsrust/{ip}/{client_port}/{ip}/{server_port}");
    let address = SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("a short name");
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).expect("a socket");
    let call = if endpoint.is_server {
        wait_for("the client to listen", || net::connect(&socket, &address).ok());
        offer_memory(&socket);
        socket
    } else {
        net::bind(&socket, &address).and_then(|()| net::listen(&socket, 1)).expect("listen");
        net::accept(&socket).expect("take a call")
    };

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut bytes) = (RecvAncillaryBuffer::new(&mut space), [0; 64]);
    let message =
        net::recvmsg(call, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::empty());
    let bytes = message.map_or(0, |message| message.bytes);
    println!("bytes={bytes} descriptors={}", control.drain().count());
}

fn offer_memory(call: &OwnedFd) {
    let memory = File::from(memfd_create("offer", MemfdFlags::empty()).expect("a memfd"));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, content) = (SendAncillaryBuffer::new(&mut space), [memory.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&content));
    let label = OFFER_LABEL.to_le_bytes();
    // The client may have hung up already.
    let _ = net::sendmsg(call, &[IoSlice::new(&label)], &mut control, SendFlags::NOSIGNAL);
}
