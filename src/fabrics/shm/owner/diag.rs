//! Finds one TCP socket through sock_diag.

use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_SIZE: usize = 72;
/// Offsets into a reply: a netlink header, then `struct inet_diag_msg`.
const KIND: usize = 4;
const ERROR: usize = 16;
const STATE: usize = 17;
const PORTS: usize = 20;
const UID: usize = 80;
const INODE: usize = 84;

/// The socket's state, inode and user.
pub fn look_up(source: SocketAddr, destination: SocketAddr) -> Result<(u8, u32, u32), Errno> {
    let diag = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let request = request(source, destination);
    net::send(&diag, &request, SendFlags::empty())?;
    let mut reply = [0; 256];
    net::recv(&diag, &mut reply, RecvFlags::DONTWAIT)?;
    let word = |at: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|i| reply[at + i]));
    if u16::from_ne_bytes([reply[KIND], reply[KIND + 1]]) != SOCK_DIAG_BY_FAMILY {
        return Err(Errno::from_raw_os_error((word(ERROR) as i32).wrapping_neg().clamp(1, 4095)));
    }
    // For a tuple with no connection the kernel answers with the listener.
    if reply[PORTS..PORTS + 4] != request[24..28] {
        return Err(Errno::NOENT);
    }
    Ok((reply[STATE], word(INODE), word(UID)))
}

/// A netlink header, then `struct inet_diag_req_v2` for one socket.
fn request(source: SocketAddr, destination: SocketAddr) -> [u8; REQUEST_SIZE] {
    let mut bytes = [0; REQUEST_SIZE];
    let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
    let family = if source.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    put(0, &(REQUEST_SIZE as u32).to_ne_bytes());
    put(4, &SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    put(6, &(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    put(16, &[family as u8, libc::IPPROTO_TCP as u8]);
    put(20, &[0xff; 4]);
    for (port_at, ip_at, address) in [(24, 28, source), (26, 44, destination)] {
        put(port_at, &address.port().to_be_bytes());
        match address.ip() {
            IpAddr::V4(ip) => put(ip_at, &ip.octets()),
            IpAddr::V6(ip) => put(ip_at, &ip.octets()),
        }
    }
    if let SocketAddr::V6(address) = source {
        put(60, &address.scope_id().to_ne_bytes());
    }
    put(64, &[0xff; 8]);
    bytes
}
