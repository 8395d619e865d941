//! Changes that flow tables make to a frame: new values of its fields, and tunnels.

use az::{SaturatingAs, WrappingAs};
use etherparse::IpNumber;

use crate::checksum::{fill_l3_checksum, fill_l4_checksum, l4_checksum_at};
use crate::headers::{
    Headers, IPV6_LEN, L3, L4, MACS_LEN, MIN_FRAME_LEN, be16, byte, ether_type, ethernet_len,
    set_be16, vlan_tci,
};

const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;

/// The header from whose start a field is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Layer {
    Ethernet,
    Tag,
    Network(L3),
    Transport(L4),
}

/// A field of at most 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeaderField {
    /// Where the field is if its layer is IPv4, and if it is IPv6: each a layer and a bit offset.
    places: [(Layer, usize); 2],
    pub width: u8,
}

impl HeaderField {
    /// The field that has this number in a list of header changes.
    pub fn numbered(number: u16) -> Option<Self> {
        use Layer::{Ethernet, Network, Tag, Transport};
        let (v4, v6) = (Network(L3::Ipv4), Network(L3::Ipv6));
        let (tcp, udp) = (Transport(L4::Tcp), Transport(L4::Udp));
        let (layer, offset, width) = match number {
            0x01 => (Ethernet, 48, 32),
            0x02 => (Ethernet, 80, 16),
            0x04 => (Ethernet, 0, 32),
            0x05 => (Ethernet, 32, 16),
            0x06 => return Some(Self { places: [(v4, 8), (v6, 4)], width: 6 }),
            0x07 => (tcp, 103, 9),
            0x08 => (tcp, 0, 16),
            0x09 => (tcp, 16, 16),
            0x0a => (v4, 64, 8),
            0x0b => (udp, 0, 16),
            0x0c => (udp, 16, 16),
            0x0d..=0x14 => (v6, 64 + 32 * usize::from(number - 0x0d), 32),
            0x15 => (v4, 96, 32),
            0x16 => (v4, 128, 32),
            0x17 => (Tag, 20, 12),
            0x47 => (v6, 56, 8),
            0x59 => (tcp, 32, 32),
            0x5b => (tcp, 64, 32),
            _ => return None,
        };
        Some(Self { places: [(layer, offset); 2], width })
    }

    /// The field's first bit in a frame that has it.
    fn locate(self, frame: &[u8], headers: Option<&Headers>) -> Option<usize> {
        self.places.into_iter().find_map(|(layer, offset)| {
            let start = match layer {
                Layer::Ethernet => 0,
                Layer::Tag => vlan_tci(frame).and(Some(MACS_LEN))?,
                Layer::Network(l3) => headers.filter(|found| found.l3 == l3)?.ip,
                Layer::Transport(l4) => headers.filter(|found| found.l4 == Some(l4))?.transport,
            };
            Some(8 * start + offset)
        })
    }
}

/// Keeps the `kept` bits of a field, and then adds `added`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldChange {
    pub field: HeaderField,
    pub kept: u32,
    pub added: u32,
}

impl FieldChange {
    /// Makes each change whose field the frame has. Checksums that were right stay right.
    pub fn apply_all(changes: &[Self], frame: &mut [u8]) {
        let (headers, before) = (Headers::locate(frame), super::inspect(frame));
        let (l3_ok, l4_ok) = (before.l3_ok, before.l4_ok);
        for change in changes {
            if let Some(first) = change.field.locate(frame, headers.as_ref()) {
                change.apply(frame, first);
            }
        }
        let Some(headers) = headers else { return };
        if l3_ok {
            fill_l3_checksum(frame, &headers);
        }
        let has_none = headers.l4 == Some(L4::Udp)
            && be16(frame, l4_checksum_at(&headers, L4::Udp)) == Some(0);
        if l4_ok && !has_none {
            fill_l4_checksum(frame, &headers);
        }
    }

    fn apply(self, frame: &mut [u8], first: usize) {
        let end = first + usize::from(self.field.width);
        let Some(bytes) = frame.get_mut(first / 8..end.div_ceil(8)) else { return };
        let (shift, mask) = (end.next_multiple_of(8) - end, (1_u64 << self.field.width) - 1);
        let word = bytes.iter().fold(0, |word, byte| word << 8 | u64::from(*byte));
        let value = (word >> shift & u64::from(self.kept)) + u64::from(self.added);
        let mut word = word & !(mask << shift) | (value & mask) << shift;
        for byte in bytes.iter_mut().rev() {
            (*byte, word) = (word.wrapping_as(), word >> 8);
        }
    }
}

/// A way into or out of a tunnel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tunnel {
    /// Puts these headers before the frame.
    WrapFrame(Vec<u8>),
    /// Puts these headers in the place of the frame's Ethernet header.
    WrapPacket(Vec<u8>),
    /// Puts this Ethernet header in the place of a VXLAN, Geneve or GRE tunnel's headers. It is
    /// empty if the tunnel holds a whole frame.
    Unwrap(Vec<u8>),
}

impl Tunnel {
    /// Changes the frame, unless it lacks the headers that would be removed.
    pub fn apply(&self, frame: &mut Vec<u8>) {
        let headers = Headers::locate(frame);
        let (removed, added) = match self {
            Self::WrapFrame(outer) => (Some(0), outer),
            Self::WrapPacket(outer) => (headers.map(|headers| headers.ip), outer),
            Self::Unwrap(inner) => (headers.and_then(|outer| tunnelled(frame, &outer)), inner),
        };
        let Some(removed) = removed.filter(|len| *len <= frame.len()) else { return };
        frame.splice(..removed, added.iter().copied());
        if !matches!(self, Self::Unwrap(_)) {
            set_outer_lengths(frame);
        }
        frame.resize(frame.len().max(MIN_FRAME_LEN), 0);
    }
}

/// Where the contents of a tunnel start.
fn tunnelled(frame: &[u8], outer: &Headers) -> Option<usize> {
    let first = usize::from(byte(frame, outer.data));
    let len = match (outer.l4, be16(frame, outer.transport + 2)?) {
        (Some(L4::Udp), VXLAN_PORT) => 8,
        (Some(L4::Udp), GENEVE_PORT) => 8 + 4 * (first & 0x3f),
        // A word for each of the checksum, the key and the sequence number that is there.
        _ if outer.protocol == Some(IpNumber::GRE) => 4 + 4 * (first & 0xb0).count_ones() as usize,
        _ => return None,
    };
    Some(outer.data + len)
}

/// The driver's outer headers are the same for every frame, so their lengths mean nothing.
fn set_outer_lengths(frame: &mut [u8]) {
    let (ip, len) = (ethernet_len(frame), frame.len());
    let after = |start: usize| len.saturating_sub(start).saturating_as::<u16>();
    match be16(frame, ip - 2) {
        Some(ether_type::IPV4) => set_be16(frame, ip + 2, after(ip)),
        Some(ether_type::IPV6) => set_be16(frame, ip + 4, after(ip + IPV6_LEN)),
        _ => return,
    }
    let Some(headers) = Headers::locate(frame) else { return };
    fill_l3_checksum(frame, &headers);
    if headers.l4 == Some(L4::Udp) {
        set_be16(frame, headers.transport + 4, after(headers.transport));
        set_be16(frame, l4_checksum_at(&headers, L4::Udp), 0);
    }
}
