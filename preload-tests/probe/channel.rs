//! The side channel between the two ends. Its system calls go round libc, so the library never sees it.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

pub struct Channel(OwnedFd);

fn new_socket() -> OwnedFd {
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)
            .unwrap();
    sockopt::set_tcp_nodelay(&socket, true).unwrap();
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    socket
}

impl Channel {
    pub fn accept(address: SocketAddr) -> Self {
        let listener = new_socket();
        net::bind(&listener, &address).unwrap();
        net::listen(&listener, 1).unwrap();
        // Taking the listener's number leaves no gap, so a case's descriptors all lie above ours.
        let accepted = net::accept_with(&listener, SocketFlags::CLOEXEC).unwrap();
        drop(listener);
        Self(rustix::io::fcntl_dupfd_cloexec(accepted, 0).unwrap())
    }

    /// Waits for the other end to start.
    pub fn connect(address: SocketAddr) -> Self {
        loop {
            let socket = new_socket();
            match net::connect(&socket, &address) {
                Err(Errno::CONNREFUSED) => thread::sleep(Duration::from_millis(10)),
                connected => break connected.map(|()| Self(socket)).unwrap(),
            }
        }
    }

    /// Swaps a number with the other end. Returns `None`, at once, when that end is gone.
    pub fn exchange(&self, ours: usize) -> Option<usize> {
        retry_on_intr(|| net::send(&self.0, &ours.to_le_bytes(), SendFlags::NOSIGNAL)).ok()?;
        let mut theirs = [0; size_of::<usize>()];
        let (length, _) =
            retry_on_intr(|| net::recv(&self.0, &mut theirs, RecvFlags::WAITALL)).ok()?;
        (length == theirs.len()).then(|| usize::from_le_bytes(theirs))
    }

    /// Returns when the other end has come as far, or is gone.
    pub fn meet(&self) {
        self.exchange(0);
    }
}
