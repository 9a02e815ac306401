//! Asks the kernel who owns the other end of a TCP connection.

mod diag;
mod table;

use std::net::SocketAddr;

use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;

/// ESTABLISHED, FIN_WAIT1, FIN_WAIT2 and CLOSE_WAIT: at least one direction still flows.
const LIVE_STATES: [u8; 4] = [1, 4, 5, 8];
/// What every unmapped user reads as inside a user namespace.
const OVERFLOW_UID: u32 = 65534;

/// The user who owns the socket connected from `peer` to `local`.
///
/// Fails with ENOENT if no such socket is in this network namespace, with EAGAIN if no process
/// has accepted it yet, and with EOVERFLOW if its user cannot be told from others.
pub fn owner_of_peer(local: SocketAddr, peer: SocketAddr) -> Result<u32, Errno> {
    // A sandbox may forbid netlink.
    let (state, inode, user) = match diag::look_up(peer, local) {
        Err(errno) if errno != Errno::NOENT => table::look_up(peer, local)?,
        found => found?,
    };
    match inode {
        _ if !LIVE_STATES.contains(&state) => Err(Errno::NOENT),
        0 => Err(Errno::AGAIN),
        _ if is_unmapped(user) => Err(Errno::OVERFLOW),
        _ => Ok(user),
    }
}

/// Whether this id may stand for any user that our namespace does not map.
pub fn is_unmapped(user: u32) -> bool {
    let mut map = [0; 64];
    user == OVERFLOW_UID
        && !open(c"/proc/self/uid_map", OFlags::CLOEXEC, Mode::empty())
            .and_then(|file| rustix::io::read(file, &mut map))
            .is_ok_and(|len| map[..len].ends_with(b" 4294967295\n"))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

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
