//! The headers of a TCP segment, as the kernel hands them back: behind a link header of unknown kind.

use std::net::{IpAddr, SocketAddr};

const TCP: u8 = 6;
/// Where each kind has its EtherType, and its length: Ethernet without and with a VLAN tag, and IPoIB
/// without and with its address.
const LINK_HEADERS: [(usize, usize); 4] = [(12, 14), (16, 18), (0, 4), (20, 24)];
const IP_ETHERTYPES: [[u8; 2]; 2] = [[0x08, 0x00], [0x86, 0xdd]];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub sequence_number: u32,
    pub acknowledgement: u32,
    pub payload_len: u32,
    /// IPv4's identification, or the low bits of IPv6's flow label. Linux draws either at random for
    /// each connection.
    pub salt: u16,
    pub timestamp: Option<u32>,
    /// A SYN echoes one only if its sender remembers an earlier connection.
    pub echoes_timestamp: bool,
}

impl Segment {
    /// Enough for the longest headers.
    pub const LONGEST: usize = 256;

    /// `None` unless it is TCP directly in IP.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let is_ip = |at: usize| {
            frame
                .get(at..)
                .and_then(<[u8]>::first_chunk)
                .is_some_and(|it| IP_ETHERTYPES.contains(it))
        };
        let starts = LINK_HEADERS.into_iter().filter(|(at, _)| is_ip(*at)).map(|(_, len)| len);
        // A tunnel's interface has no link header.
        starts.chain([0]).find_map(|start| Self::in_ip(frame.get(start..)?))
    }

    fn in_ip(ip: &[u8]) -> Option<Self> {
        match *ip.first_chunk::<10>()? {
            [first @ 0x45..=0x4f, _, high, low, .., TCP] => {
                let header_len = usize::from(first & 15) * 4;
                let len = usize::from(u16::from_be_bytes([high, low])).checked_sub(header_len)?;
                let addresses = [bytes::<4>(ip, 12)?.into(), bytes::<4>(ip, 16)?.into()];
                Self::in_tcp(ip.get(header_len..)?, len, addresses, bytes(ip, 4)?)
            }
            [0x60..=0x6f, _, _, _, high, low, TCP, ..] => {
                let addresses = [bytes::<16>(ip, 8)?.into(), bytes::<16>(ip, 24)?.into()];
                Self::in_tcp(
                    ip.get(40..)?,
                    u16::from_be_bytes([high, low]).into(),
                    addresses,
                    bytes(ip, 2)?,
                )
            }
            _ => None,
        }
    }

    fn in_tcp(
        tcp: &[u8],
        len: usize,
        [source, destination]: [IpAddr; 2],
        salt: [u8; 2],
    ) -> Option<Self> {
        let header_len = usize::from(tcp.get(12)? >> 4) * 4;
        let timestamps = timestamps_in(tcp.get(20..header_len)?);
        Some(Self {
            source: (source, u16::from_be_bytes(bytes(tcp, 0)?)).into(),
            destination: (destination, u16::from_be_bytes(bytes(tcp, 2)?)).into(),
            sequence_number: u32::from_be_bytes(bytes(tcp, 4)?),
            acknowledgement: u32::from_be_bytes(bytes(tcp, 8)?),
            payload_len: len.checked_sub(header_len)? as u32,
            salt: u16::from_be_bytes(salt),
            timestamp: timestamps.map(|[own, _]| own),
            echoes_timestamp: timestamps.is_some_and(|[_, echo]| echo != 0),
        })
    }
}

fn bytes<const N: usize>(all: &[u8], at: usize) -> Option<[u8; N]> {
    all.get(at..)?.first_chunk().copied()
}

fn timestamps_in(mut options: &[u8]) -> Option<[u32; 2]> {
    loop {
        options = match *options {
            [8, 10, ..] => {
                return Some([bytes(options, 2)?, bytes(options, 6)?].map(u32::from_be_bytes));
            }
            [1, ..] => &options[1..],
            [2..=255, len @ 2..=255, ..] => options.get(len.into()..)?,
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IPV4: [u8; 20] = [0x45, 0, 0, 57, 1, 2, 0x40, 0, 64, 6, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
    const HEADER: [u8; 32] = [
        0x9c, 0x40, 0, 80, 1, 2, 3, 4, 5, 6, 7, 8, 0x80, 0x18, 1, 0, 0, 0, 0, 0, 1, 1, 8, 10, 0, 0,
        0, 9, 0, 0, 0, 0,
    ];

    #[test]
    fn every_link_header_gives_the_same_segment() {
        let expected = Segment {
            source: "10.0.0.1:40000".parse().unwrap(),
            destination: "10.0.0.2:80".parse().unwrap(),
            sequence_number: 0x0102_0304,
            acknowledgement: 0x0506_0708,
            payload_len: 5,
            salt: 0x0102,
            timestamp: Some(9),
            echoes_timestamp: false,
        };
        let ethernet = [&[2; 12][..], &[8, 0]].concat();
        let vlan = [&[2; 12][..], &[0x81, 0, 0, 7, 8, 0]].concat();
        let ipoib = [&[3; 20][..], &[8, 0, 0, 0]].concat();
        for link in [&[][..], &ethernet, &vlan, &ipoib, &ipoib[20..]] {
            let frame = [link, &IPV4, &HEADER].concat();
            assert_eq!(Segment::parse(&frame), Some(expected));
            assert!((0..frame.len()).all(|len| Segment::parse(&frame[..len]).is_none()));
        }
    }

    #[test]
    fn an_encrypted_packet_is_no_segment() {
        const ESP: u8 = 50;
        let mut frame = [&IPV4[..], &HEADER].concat();
        frame[9] = ESP;
        assert_eq!(Segment::parse(&frame), None);
    }
}
