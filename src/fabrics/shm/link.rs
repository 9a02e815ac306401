//! Whether the route to a peer leads into another network namespace of this host.

use std::net::IpAddr;

use rustix::buffer::spare_capacity;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const NETLINK_HEADER: usize = 16;
/// The sizes of `struct rtmsg` and `struct ifinfomsg`.
const ROUTE_HEADER: usize = 12;
const LINK_HEADER: usize = 16;
const VIRTUAL_KINDS: [&[u8]; 3] = [b"veth\0", b"bridge\0", b"netkit\0"];

/// Whether packets to `peer` leave by a veth or a bridge. They may travel on from there to another
/// host, so this only helps to explain why there is no lane. False if netlink is forbidden.
pub fn is_behind_virtual_link(peer: IpAddr) -> bool {
    let link = interface_towards(peer).and_then(|index| {
        let mut request = [0; LINK_HEADER];
        request[4..8].copy_from_slice(&index);
        ask(libc::RTM_GETLINK, &request, LINK_HEADER)
    });
    let details = link.as_deref().and_then(|link| attribute(link, libc::IFLA_LINKINFO));
    let kind = details.and_then(|details| attribute(details, libc::IFLA_INFO_KIND));
    kind.is_some_and(|kind| VIRTUAL_KINDS.contains(&kind))
}

fn interface_towards(peer: IpAddr) -> Option<[u8; 4]> {
    let (family, address) = match peer {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    let mut header = [0; ROUTE_HEADER];
    header[..2].copy_from_slice(&[family as u8, 8 * address.len() as u8]);
    let [length, kind] = [4 + address.len() as u16, libc::RTA_DST].map(u16::to_ne_bytes);
    let route =
        ask(libc::RTM_GETROUTE, &[&header[..], &length, &kind, &address].concat(), ROUTE_HEADER)?;
    attribute(&route, libc::RTA_OIF)?.try_into().ok()
}

/// The attributes of the kernel's answer, which follow a header of `skip` bytes.
fn ask(kind: u16, request: &[u8], skip: usize) -> Option<Vec<u8>> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
            .ok()?;
    let length = ((NETLINK_HEADER + request.len()) as u32).to_ne_bytes();
    let [kind, flags] = [kind, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes);
    let message = [&length[..], &kind, &flags, &[0; 8], request].concat();
    net::send(&socket, &message, SendFlags::empty()).ok()?;
    let mut reply = Vec::with_capacity(4096);
    net::recv(&socket, spare_capacity(&mut reply), RecvFlags::DONTWAIT).ok()?;
    let is_error = reply.get(4..6)? == (libc::NLMSG_ERROR as u16).to_ne_bytes();
    reply.get(NETLINK_HEADER + skip..).filter(|_| !is_error).map(<[u8]>::to_vec)
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & libc::NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}
