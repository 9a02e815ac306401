//! What the kernel's routing tables say of the way to a peer.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const NETLINK_HEADER: usize = 16;
/// The sizes of `struct rtmsg` and `struct ifinfomsg`.
const ROUTE_HEADER: usize = 12;
const LINK_HEADER: usize = 16;
const RTAX_MTU: u16 = 2;
const RTA_ENCAP: u16 = 22;
const MOST_STACKED: u32 = 3;
const VIRTUAL_KINDS: [&[u8]; 3] = [b"veth\0", b"bridge\0", b"netkit\0"];

/// Whether packets to `peer` leave by a veth or a bridge. They may travel on from there to another
/// host, so this only helps to explain why there is no lane. False if netlink is forbidden.
pub fn is_behind_virtual_link(peer: IpAddr) -> bool {
    let link = route(peer, &[]).and_then(|route| link_of(&route)).ok();
    link.as_deref().and_then(kind_of).is_some_and(|kind| VIRTUAL_KINDS.contains(&kind))
}

/// How packets leave this network namespace.
#[derive(Clone, Copy)]
pub struct Egress {
    /// The route's own, or else its interface's.
    pub mtu: u32,
    /// They go straight to an adapter, so that nothing on this host can encrypt them after IPsec.
    pub is_plain: bool,
}

pub fn egress(local: SocketAddr, peer: SocketAddr, mark: u32) -> Result<Egress, Errno> {
    let mut selectors =
        [address(libc::RTA_SRC, local.ip()), encode(libc::RTA_MARK, &mark.to_ne_bytes())].concat();
    if let SocketAddr::V6(peer) = peer {
        selectors.extend(encode(libc::RTA_OIF, &peer.scope_id().to_ne_bytes()));
    }
    let route = route(peer.ip(), &selectors)?;
    let own = attribute(&route, libc::RTA_METRICS).and_then(|metrics| number(metrics, RTAX_MTU));
    let link = link_of(&route)?;
    let mtu = own.or(number(&link, libc::IFLA_MTU)).ok_or(Errno::BADMSG)?;
    Ok(Egress {
        // An IPv4 packet states its length in 16 bits.
        mtu: if peer.is_ipv4() { mtu.min(u16::MAX.into()) } else { mtu },
        is_plain: attribute(&route, RTA_ENCAP).is_none() && is_plain(&link, MOST_STACKED),
    })
}

/// An adapter has no kind. Other interfaces count only if they pass packets on to one as they are.
fn is_plain(link: &[u8], depth: u32) -> bool {
    let is_on_plain = || {
        let parent = number(link, libc::IFLA_LINK).and_then(|index| link_at(index).ok());
        attribute(link, libc::IFLA_LINK_NETNSID).is_none()
            && parent.is_some_and(|parent| depth > 0 && is_plain(&parent, depth - 1))
    };
    match kind_of(link) {
        None | Some(b"ipoib\0" | b"bond\0" | b"team\0") => true,
        Some(b"vlan\0" | b"macvlan\0" | b"ipvlan\0") => is_on_plain(),
        Some(_) => false,
    }
}

fn kind_of(link: &[u8]) -> Option<&[u8]> {
    attribute(attribute(link, libc::IFLA_LINKINFO)?, libc::IFLA_INFO_KIND)
}

fn route(peer: IpAddr, selectors: &[u8]) -> Result<Vec<u8>, Errno> {
    let (family, bits) = if peer.is_ipv4() { (libc::AF_INET, 32) } else { (libc::AF_INET6, 128) };
    let mut header = [0; ROUTE_HEADER];
    header[..3].copy_from_slice(&[family as u8, bits, if selectors.is_empty() { 0 } else { bits }]);
    let request = [&header[..], &address(libc::RTA_DST, peer), selectors].concat();
    ask(libc::RTM_GETROUTE, &request, ROUTE_HEADER)
}

fn link_of(route: &[u8]) -> Result<Vec<u8>, Errno> {
    link_at(number(route, libc::RTA_OIF).ok_or(Errno::BADMSG)?)
}

fn link_at(index: u32) -> Result<Vec<u8>, Errno> {
    let mut request = [0; LINK_HEADER];
    request[4..8].copy_from_slice(&index.to_ne_bytes());
    ask(libc::RTM_GETLINK, &request, LINK_HEADER)
}

/// The attributes of the kernel's answer, which follow a header of `skip` bytes.
fn ask(kind: u16, request: &[u8], skip: usize) -> Result<Vec<u8>, Errno> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    net::send(&socket, &message(kind, 0, request), SendFlags::empty())?;
    let mut reply = Vec::with_capacity(4096);
    net::recv(&socket, spare_capacity(&mut reply), RecvFlags::DONTWAIT)?;
    let (header, body) = reply.split_first_chunk::<NETLINK_HEADER>().ok_or(Errno::BADMSG)?;
    if header[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes() {
        let code = body.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code));
        return Err(Errno::from_raw_os_error(code.wrapping_neg().clamp(1, 4095)));
    }
    body.get(skip..).map(<[u8]>::to_vec).ok_or(Errno::BADMSG)
}

/// For a new network namespace, in which `netlink` was made: every address of this one's family
/// comes to be its own. A failure shows when such an address is used.
pub fn claim_all_addresses(netlink: impl AsFd, like: IpAddr) -> Result<(), Errno> {
    const LOOPBACK: [u8; 4] = 1_u32.to_ne_bytes();
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    let link = message(libc::RTM_NEWLINK, 0, [[0; 4], LOOPBACK, up, up].as_flattened());
    let family = if like.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8;
    let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let route =
        [&[family, 0, 0, 0][..], &kind, &[0; 4], &encode(libc::RTA_OIF, &LOOPBACK)].concat();
    let route = message(libc::RTM_NEWROUTE, libc::NLM_F_CREATE, &route);
    net::send(netlink, &[link, route].concat(), SendFlags::empty()).map(drop)
}

fn message(kind: u16, flags: i32, request: &[u8]) -> Vec<u8> {
    let length = ((NETLINK_HEADER + request.len()) as u32).to_ne_bytes();
    let [kind, flags] = [kind, (libc::NLM_F_REQUEST | flags) as u16].map(u16::to_ne_bytes);
    [&length[..], &kind, &flags, &[0; 8], request].concat()
}

fn address(kind: u16, ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => encode(kind, &ip.octets()),
        IpAddr::V6(ip) => encode(kind, &ip.octets()),
    }
}

/// The value must be a whole number of 32-bit words.
fn encode(kind: u16, value: &[u8]) -> Vec<u8> {
    [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat()
}

fn number(attributes: &[u8], wanted: u16) -> Option<u32> {
    attribute(attributes, wanted)?.try_into().ok().map(u32::from_ne_bytes)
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
