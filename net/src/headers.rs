//! Finding the IP and transport headers in a frame's bytes.

use std::ops::Range;
use std::slice::SliceIndex;

use etherparse::{IpNumber, LaxIpSlice, TcpHeaderSlice, UdpHeader};

/// The bytes of the two Ethernet addresses, after which come the tags and the EtherType.
pub(crate) const MACS_LEN: usize = 12;
/// The bytes of an untagged Ethernet header.
pub(crate) const ETHERNET_LEN: usize = 14;
/// The bytes of the shortest frame, without its FCS.
pub(crate) const MIN_FRAME_LEN: usize = 60;
/// The bytes of an IPv4 header without options.
pub(crate) const IPV4_LEN: usize = 20;
/// The bytes of an IPv6 header without extensions.
pub(crate) const IPV6_LEN: usize = 40;
pub(crate) const TCP_FLAGS_AT: usize = 13;
pub(crate) const TAG_LEN: usize = 4;

pub(crate) mod ether_type {
    pub const IPV4: u16 = 0x0800;
    pub const IPV6: u16 = 0x86dd;
    pub const VLAN: u16 = 0x8100;
    pub const SERVICE_VLAN: u16 = 0x88a8;
    pub const MAC_CONTROL: u16 = 0x8808;
}

/// A network protocol that the card understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum L3 {
    Ipv4,
    Ipv6,
}

impl L3 {
    /// The bytes of its header, without options or extensions.
    pub(crate) fn header_len(self) -> usize {
        match self {
            Self::Ipv4 => IPV4_LEN,
            Self::Ipv6 => IPV6_LEN,
        }
    }
}

/// A transport protocol that the card understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum L4 {
    Tcp,
    Udp,
}

/// Where the parts of an IP packet lie in its frame. Every offset is within the frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Headers {
    pub l3: L3,
    /// What follows the IP header and its extensions. None for a fragment.
    pub protocol: Option<IpNumber>,
    /// None for other protocols, for fragments and for a header that is cut short.
    pub l4: Option<L4>,
    pub ip: usize,
    /// The end of the IP header with its options and extensions.
    pub transport: usize,
    /// The end of the TCP or UDP header.
    pub data: usize,
    /// The end of the packet, which padding may follow.
    pub end: usize,
    /// Whether the IP header promises more bytes than the frame has.
    pub truncated: bool,
}

impl Headers {
    /// The headers of an IP packet behind at most two VLAN tags.
    pub fn locate(frame: &[u8]) -> Option<Self> {
        let is_tag =
            |at| matches!(be16(frame, at), Some(ether_type::VLAN | ether_type::SERVICE_VLAN));
        let type_at = (MACS_LEN..).step_by(TAG_LEN).take(3).find(|&at| !is_tag(at))?;
        let ip = type_at + 2;
        let (packet, _) = LaxIpSlice::from_slice(frame.get(ip..)?).ok()?;
        let l3 = match (be16(frame, type_at)?, &packet) {
            (ether_type::IPV4, LaxIpSlice::Ipv4(_)) => L3::Ipv4,
            (ether_type::IPV6, LaxIpSlice::Ipv6(_)) => L3::Ipv6,
            _ => return None,
        };
        let payload = packet.payload();
        let bytes = payload.payload;
        let protocol = (!payload.fragmented).then_some(payload.ip_number);
        let l4 = match protocol {
            Some(IpNumber::TCP) => {
                TcpHeaderSlice::from_slice(bytes).ok().map(|tcp| (L4::Tcp, tcp.slice().len()))
            }
            Some(IpNumber::UDP) if bytes.len() >= UdpHeader::LEN => Some((L4::Udp, UdpHeader::LEN)),
            _ => None,
        };
        let transport = bytes.as_ptr().addr() - frame.as_ptr().addr();
        Some(Self {
            l3,
            protocol,
            l4: l4.map(|(l4, _)| l4),
            ip,
            transport,
            data: transport + l4.map_or(0, |(_, len)| len),
            end: transport + bytes.len(),
            truncated: payload.incomplete,
        })
    }

    /// Whether the IP header has neither options nor extensions.
    pub fn has_plain_ip(&self) -> bool {
        self.transport - self.ip == self.l3.header_len()
    }

    /// The source address followed by the destination address.
    pub fn addresses(&self) -> Range<usize> {
        match self.l3 {
            L3::Ipv4 => self.ip + 12..self.ip + 20,
            L3::Ipv6 => self.ip + 8..self.ip + 40,
        }
    }

    /// What the checksum of an IPv4 header covers.
    pub fn ipv4_header(&self, frame: &[u8]) -> Range<usize> {
        self.ip..self.ip + 4 * usize::from(byte(frame, self.ip) & 0xf)
    }
}

/// The customer VLAN tag that follows the addresses, if there is one.
pub(crate) fn vlan_tci(frame: &[u8]) -> Option<u16> {
    be16(frame, ETHERNET_LEN).filter(|_| be16(frame, MACS_LEN) == Some(ether_type::VLAN))
}

/// The bytes of the Ethernet header, with the tag that [`vlan_tci`] finds.
pub(crate) fn ethernet_len(frame: &[u8]) -> usize {
    ETHERNET_LEN + vlan_tci(frame).map_or(0, |_| TAG_LEN)
}

#[inline]
pub(crate) fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

pub(crate) fn set_be16(bytes: &mut [u8], at: usize, value: u16) {
    put(bytes, at, &value.to_be_bytes());
}

/// The byte at `at`, or zero past the end.
#[inline]
pub(crate) fn byte(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(0)
}

/// These bytes, or none if they are not all there.
#[inline]
pub(crate) fn part(bytes: &[u8], range: impl SliceIndex<[u8], Output = [u8]>) -> &[u8] {
    bytes.get(range).unwrap_or_default()
}

/// Stores `value` at `at`, if it fits.
#[inline]
pub(crate) fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    if let Some(place) = bytes.get_mut(at..at + value.len()) {
        place.copy_from_slice(value);
    }
}
