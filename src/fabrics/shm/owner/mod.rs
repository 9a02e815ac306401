//! Asks the kernel who owns the other end of a TCP connection.

mod diag;
mod table;

use std::net::SocketAddr;

use rustix::fs::{Dir, DirEntry, Mode, OFlags, open, openat, readlinkat};
use rustix::io::Errno;

/// ESTABLISHED, FIN_WAIT1, FIN_WAIT2 and CLOSE_WAIT: at least one direction still flows.
const LIVE_STATES: [u8; 4] = [1, 4, 5, 8];
/// ESTABLISHED, SYN_RECV and CLOSE_WAIT, in which a socket with no inode waits to be accepted.
const UNACCEPTED_STATES: [u8; 3] = [1, 3, 8];
/// A stranger can make us look at this many of its own.
const MOST_DESCRIPTORS: usize = 256;
/// What every unmapped user reads as inside a user namespace.
const OVERFLOW_UID: u32 = 65534;

/// The user who owns the socket connected from `peer` to `local`.
///
/// Fails with ENOENT if no such socket is in this network namespace, with EAGAIN if no process
/// has accepted it yet, and with EOVERFLOW if its user cannot be told from others.
pub fn owner_of_peer(local: SocketAddr, peer: SocketAddr) -> Result<u32, Errno> {
    let (state, inode, user) = look_up(peer, local)?;
    match inode {
        _ if !LIVE_STATES.contains(&state) => Err(Errno::NOENT),
        0 => Err(Errno::AGAIN),
        _ if is_unmapped(user) => Err(Errno::OVERFLOW),
        _ => Ok(user),
    }
}

/// Whether `process` is `user`'s, and holds the socket connected from `peer` to `local`. It may have
/// changed its user since it accepted that. Only root can see this of such a process.
pub(crate) fn is_holder(
    (process, user): (u32, u32),
    local: SocketAddr,
    peer: SocketAddr,
) -> Result<bool, Errno> {
    let (_, inode, _) = look_up(peer, local)?;
    // Both answers come through one folder, as the id may pass to another process.
    let folder = open(format!("/proc/{process}"), OFlags::CLOEXEC, Mode::empty())?;
    let open_in = |name| openat(&folder, name, OFlags::CLOEXEC, Mode::empty());
    let mut status = [0; 512];
    let len = rustix::io::read(open_in(c"status")?, &mut status)?;
    let status = String::from_utf8_lossy(&status[..len]);
    let users = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    let effective_user = users.and_then(|users| users.split_whitespace().nth(1)?.parse().ok());
    if effective_user != Some(user) || is_unmapped(user) {
        return Ok(false);
    }
    let (descriptors, link) = (open_in(c"fd")?, format!("socket:[{inode}]"));
    let names_it = |entry: DirEntry| {
        readlinkat(&descriptors, entry.file_name(), Vec::new())
            .is_ok_and(|it| it.to_str() == Ok(&link))
    };
    Ok(Dir::read_from(&descriptors)?.take(MOST_DESCRIPTORS).map_while(Result::ok).any(names_it))
}

/// Whether a peer in this network namespace has closed its socket, and not just shut it down. Its FIN
/// may still be queued behind data.
pub fn has_peer_closed(local: SocketAddr, peer: SocketAddr) -> bool {
    match look_up(peer, local) {
        Ok((state, inode, _)) => inode == 0 && !UNACCEPTED_STATES.contains(&state),
        Err(errno) => errno == Errno::NOENT,
    }
}

fn look_up(source: SocketAddr, destination: SocketAddr) -> Result<(u8, u32, u32), Errno> {
    match diag::look_up(source, destination) {
        // A sandbox may forbid netlink.
        Err(errno) if errno != Errno::NOENT => table::look_up(source, destination),
        found => found,
    }
}

/// Whether this id may stand for any user that our namespace does not map.
pub(crate) fn is_unmapped(user: u32) -> bool {
    let mut map = [0; 64];
    user == OVERFLOW_UID
        && !open(c"/proc/self/uid_map", OFlags::CLOEXEC, Mode::empty())
            .and_then(|file| rustix::io::read(file, &mut map))
            .is_ok_and(|len| map[..len].ends_with(b" 4294967295\n"))
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_a_close_counts_as_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (local, peer) = (stream.local_addr().unwrap(), stream.peer_addr().unwrap());
        assert!(!has_peer_closed(local, peer));
        let (accepted, _) = listener.accept().unwrap();
        accepted.shutdown(Shutdown::Write).unwrap();
        assert!(!has_peer_closed(local, peer));
        drop(accepted);
        assert!(has_peer_closed(local, peer));
    }

    #[test]
    fn the_table_agrees_with_sock_diag() {
        for (listen_at, dial) in
            [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("::ffff:127.0.0.1", "127.0.0.1")]
        {
            let listener = TcpListener::bind((listen_at, 0)).unwrap();
            let stream = TcpStream::connect((dial, listener.local_addr().unwrap().port())).unwrap();
            let _accepted = listener.accept().unwrap();
            let (client, server) = (stream.local_addr().unwrap(), stream.peer_addr().unwrap());
            for (source, destination) in [(client, server), (server, client)] {
                let found = diag::look_up(source, destination).unwrap();
                assert_eq!(table::look_up(source, destination), Ok(found));
            }
            assert_eq!(table::look_up(server, server), Err(Errno::NOENT));
        }
    }
}
