//! How the two ends of a TCP connection in different network namespaces of one host find each
//! other, through a folder that both can reach. Nothing here blocks.
//!
//! Addresses cannot name such a connection: NAT changes them, and many namespaces use the same
//! ones. Its SYN can, since NAT forwards it and a proxy does not. The client sends the SYN with a
//! [`Tag`] that only its namespace holds, and the kernel keeps the SYN for the server to read.

mod names;
mod syn;
mod tag;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;

use rsrust_status::{Failure, Reason, Step};
use rustix::io::Errno;

pub use names::Name;
pub use syn::{ReceivedSyn, SentSyn, Tagging, keep_syns};
pub use tag::{Tag, namespace_of};

use crate::failed;
use crate::rendezvous::unix_socket;
use names::Folder;
use syn::Claim;

/// Takes a tag for a network namespace, which holds it for as long as the descriptor is open.
/// Also removes the names that killed processes have left.
pub fn lease(folder: &Path, namespace: u64) -> Result<(Tag, OwnedFd), Failure> {
    let folder = Folder::open(folder)?;
    folder.sweep();
    let tag = tag::lease(&folder, namespace).map_err(names::unusable)?;
    Ok((tag, folder.into()))
}

/// What an end knows of the place where it met the other. Anyone who can enter the folder can work
/// out a claim, so this says what the two must still prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meeting {
    /// Of the listener's file. It differs at the two ends if someone stands between them.
    pub inode: u64,
    pub is_open_to_others: bool,
    /// Whether another socket of the client's namespace could have sent the same SYN. Only the
    /// server can tell.
    pub is_ambiguous: bool,
}

/// The client listens under a name that the server can work out from the SYN.
pub fn listen(
    folder: &Path,
    syn: SentSyn,
    client: SocketAddr,
    server: SocketAddr,
) -> Result<(OwnedFd, Name, Meeting), Failure> {
    let (folder, socket) = (Folder::open(folder)?, unix_socket().map_err(failed(Step::Listen))?);
    let claim = Claim::new(syn, client, server).to_string();
    let (name, inode) = folder.listen(&socket, &claim, &syn.tag().name(client.port()))?;
    let is_open_to_others = folder.is_open_to_others();
    Ok((socket, name, Meeting { inode, is_open_to_others, is_ambiguous: false }))
}

/// The server calls the client that claims to have sent the SYN.
pub fn dial(
    folder: &Path,
    syn: ReceivedSyn,
    client: SocketAddr,
    server: SocketAddr,
) -> Result<(OwnedFd, Meeting), Failure> {
    let absent = |errno| failed(Step::Connect)(errno).because(Reason::PlainPeer);
    let (folder, call) = (Folder::open(folder)?, unix_socket().map_err(failed(Step::Connect))?);
    let (label, inode) = folder.connect(&call, &syn.tag().name(client.port())).map_err(absent)?;
    let claim = Claim::parse(&label).filter(|claim| claim.is_of(syn, client.port()));
    let is_ambiguous = !claim.ok_or(absent(Errno::CONNREFUSED))?.is_certain(client, server);
    Ok((call, Meeting { inode, is_open_to_others: folder.is_open_to_others(), is_ambiguous }))
}

#[cfg(test)]
mod tests;
