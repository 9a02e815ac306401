//! Connections that come from another program, through exec or in a message.

use std::os::fd::RawFd;

use libc::{IPPROTO_TCP, SO_PROTOCOL, SOL_SOCKET};
use rsrust_os::Os;

use crate::Process;
use crate::descriptors::{self, IsUnseen};

pub fn is_connection<O: Os>(fd: RawFd) -> bool {
    O::int_option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP && O::established_as(fd).is_some()
}

/// `numbers` came together, and each [is a connection](is_connection).
pub fn adopt<O: Os>(process: &Process<O>, numbers: &[RawFd], is_unseen: IsUnseen) {
    let mut adopted = Vec::new();
    for &fd in numbers {
        let Some((inode, role)) = O::inode(fd).ok().zip(O::established_as(fd)) else { continue };
        if let Some(&(_, first)) = adopted.iter().find(|(known, _)| *known == inode) {
            descriptors::after_dup(process, first, fd, is_unseen);
        } else if let Some(id) = descriptors::add_socket(process, fd, is_unseen) {
            process.with(id, |conn| conn.socket().adopt(role));
            adopted.push((inode, fd));
        }
    }
}
