//! Socket addresses as the connection manager takes and gives them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use libc::{sockaddr, sockaddr_in, sockaddr_in6};

use crate::Space;

const AF_IB: i32 = 27;

/// `struct sockaddr_ib`; its numbers are big-endian.
#[repr(C)]
#[derive(Clone, Copy)]
struct GidAddress {
    family: u16,
    partition_key: u16,
    flow: u32,
    gid: [u8; 16],
    service: u64,
    service_mask: u64,
    scope: u64,
}

#[repr(C)]
pub(super) union RawAddress {
    v4: sockaddr_in,
    v6: sockaddr_in6,
    gid: GidAddress,
}

impl RawAddress {
    pub fn new(space: Space, address: SocketAddr) -> Self {
        let port = address.port();
        match (space, unmapped(address)) {
            (Space::Gid, _) => Self {
                gid: GidAddress {
                    family: AF_IB as u16,
                    partition_key: u16::MAX,
                    flow: 0,
                    gid: match address {
                        SocketAddr::V4(v4) => v4.ip().to_ipv6_mapped().octets(),
                        SocketAddr::V6(v6) => v6.ip().octets(),
                    },
                    service: ((u64::from(space.port_space()) << 16) | u64::from(port)).to_be(),
                    service_mask: if port == 0 { (u64::MAX << 16).to_be() } else { u64::MAX },
                    scope: 0,
                },
            },
            (_, SocketAddr::V4(v4)) => Self {
                v4: sockaddr_in {
                    sin_family: libc::AF_INET as u16,
                    sin_port: port.to_be(),
                    sin_addr: libc::in_addr { s_addr: v4.ip().to_bits().to_be() },
                    sin_zero: [0; 8],
                },
            },
            (_, SocketAddr::V6(v6)) => Self {
                v6: sockaddr_in6 {
                    sin6_family: libc::AF_INET6 as u16,
                    sin6_port: port.to_be(),
                    sin6_flowinfo: 0,
                    sin6_addr: libc::in6_addr { s6_addr: v6.ip().octets() },
                    sin6_scope_id: v6.scope_id(),
                },
            },
        }
    }

    pub fn as_ptr(&self) -> *const sockaddr {
        std::ptr::from_ref(self).cast()
    }
}

/// # Safety
/// `raw` must point to a whole address of the family that it names.
pub(super) unsafe fn read(raw: *const sockaddr) -> Option<SocketAddr> {
    // SAFETY: the caller vouches for the length.
    unsafe {
        Some(match i32::from((*raw).sa_family) {
            libc::AF_INET => {
                let v4 = raw.cast::<sockaddr_in>().read_unaligned();
                (Ipv4Addr::from_bits(u32::from_be(v4.sin_addr.s_addr)), u16::from_be(v4.sin_port))
                    .into()
            }
            libc::AF_INET6 => {
                let v6 = raw.cast::<sockaddr_in6>().read_unaligned();
                let (ip, port) = (Ipv6Addr::from(v6.sin6_addr.s6_addr), u16::from_be(v6.sin6_port));
                // As with TCP, only a link-local address carries its interface.
                let scope = if ip.is_unicast_link_local() { v6.sin6_scope_id } else { 0 };
                unmapped(SocketAddrV6::new(ip, port, 0, scope).into())
            }
            AF_IB => {
                let gid = raw.cast::<GidAddress>().read_unaligned();
                (Ipv6Addr::from(gid.gid), u64::from_be(gid.service) as u16).into()
            }
            _ => return None,
        })
    }
}

fn unmapped(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(space: Space, address: &str) -> String {
        let raw = RawAddress::new(space, address.parse().unwrap());
        // SAFETY: `raw` is a whole address.
        unsafe { read(raw.as_ptr()) }.unwrap().to_string()
    }

    #[test]
    fn addresses_survive_and_mapped_ones_are_unmapped() {
        assert_eq!(round_trip(Space::Lane, "[::ffff:192.0.2.1]:80"), "192.0.2.1:80");
        assert_eq!(round_trip(Space::Stock, "[fe80::1%3]:7471"), "[fe80::1%3]:7471");
        assert_eq!(round_trip(Space::Gid, "[::ffff:192.0.2.1]:9"), "[::ffff:192.0.2.1]:9");
    }

    #[test]
    fn the_gid_address_has_the_kernels_layout() {
        assert_eq!(size_of::<GidAddress>(), 48);
        assert_eq!(std::mem::offset_of!(GidAddress, service), 24);
    }
}
