//! How the two ends of a TCP connection in different network namespaces of one host find each
//! other, through a folder that both can reach. Nothing here blocks.
//!
//! A name only says where to look. Whoever is found there has yet to prove itself.

mod names;

use std::os::fd::OwnedFd;
use std::path::Path;

use rsrust_status::{Failure, Reason, Step};

pub use names::Name;

use crate::failed;
use crate::rendezvous::unix_socket;
use names::Folder;

/// What both ends know of their connection, whatever NAT has done to its addresses.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub client_port: u16,
    /// The client's initial one.
    pub sequence_number: u32,
}

impl Place {
    /// Many namespaces use the same ports, so a byte of the sequence number tells them apart. It is
    /// one that follows the clock in steps of 4 ms, which a watchful stranger knows anyway.
    fn name(self) -> String {
        format!("{}-{:02x}", self.client_port, (self.sequence_number >> 16) as u8)
    }
}

/// Removes the names that killed processes have left.
pub fn sweep(folder: &Path) -> Result<(), Failure> {
    Folder::open(folder).map(|folder| folder.sweep())
}

/// Also returns the inode of the listener's file. It differs at the two ends if someone stands
/// between them.
pub fn listen(folder: &Path, place: Place) -> Result<(OwnedFd, Name, u64), Failure> {
    let (folder, socket) = (Folder::open(folder)?, unix_socket().map_err(failed(Step::Listen))?);
    let (name, inode) = folder.listen(&socket, &place.name())?;
    Ok((socket, name, inode))
}

/// Also returns the inode, as [`listen`] does. A `shunned` one counts as absent.
pub fn dial(folder: &Path, place: Place, shunned: Option<u64>) -> Result<(OwnedFd, u64), Failure> {
    let absent = |errno| failed(Step::Connect)(errno).because(Reason::PlainPeer);
    let (folder, call) = (Folder::open(folder)?, unix_socket().map_err(failed(Step::Connect))?);
    let inode = folder.connect(&call, &place.name(), shunned).map_err(absent)?;
    Ok((call, inode))
}

#[cfg(test)]
mod tests;
