//! Which RDMA networks a connection may take, other than the one that its TCP runs on.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::value::{format_switch, parse_switch};

pub(crate) const ACCEPTED: &str = "auto, on or off";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rails {
    /// Any, if TCP leaves by a plain interface.
    Auto,
    On,
    Off,
    Device(&'static str),
    /// Each end has an address there, with the host bits of its TCP address.
    Subnet(IpNet),
}

impl Rails {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("auto") {
            return Some(Self::Auto);
        }
        parse_switch(text).map(|on| if on { Self::On } else { Self::Off })
    }

    /// Settings are read once, so the name is never freed.
    pub(crate) fn parse_device(name: &str) -> Option<Self> {
        let is_name = !name.is_empty() && !name.contains([',', '/', ' ']);
        is_name.then(|| Self::Device(name.to_owned().leak()))
    }

    /// Its name in a rule, and its value.
    pub(crate) fn show(self) -> (&'static str, String) {
        match self {
            Self::Auto => ("rails", "auto".into()),
            Self::On | Self::Off => ("rails", format_switch(self == Self::On)),
            Self::Device(name) => ("device", name.into()),
            Self::Subnet(subnet) => ("rail_subnet", subnet.to_string()),
        }
    }

    /// The address that stands for this one on RDMA. It is the same, unless a subnet of its family is given.
    pub fn map(self, address: IpAddr) -> IpAddr {
        match (self, address) {
            (Self::Subnet(IpNet::V4(net)), IpAddr::V4(ip)) => {
                (net.network() | ip & net.hostmask()).into()
            }
            (Self::Subnet(IpNet::V6(net)), IpAddr::V6(ip)) => {
                (net.network() | ip & net.hostmask()).into()
            }
            _ => address,
        }
    }
}
