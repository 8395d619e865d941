//! What a card does to plain Ethernet frames: checksums, segmentation, tags and the RSS hash.

mod merge;
mod rewrite;

use std::num::NonZeroU16;

use az::WrappingAs;
use etherparse::IpNumber;
use etherparse::checksum::Sum16BitWords;

use crate::ecn;
use crate::headers::{
    ETHERNET_LEN, Headers, MACS_LEN, MIN_FRAME_LEN, be16, byte, ether_type, part, put, set_be16,
    vlan_tci,
};
pub use crate::headers::{L3, L4};
pub use merge::Run;
pub use rewrite::{FieldChange, HeaderField, Tunnel};

const IPV4_CHECKSUM_AT: usize = 10;
const IPV6_HEADER_LEN: usize = 40;
const TCP_FLAGS_AT: usize = 13;
const TCP_FIN_AND_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// A frame to which the requested offloads cannot be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the frame is shorter than an Ethernet header")]
    TooShort,
    #[error("only TCP and UDP packets can be segmented")]
    NotSegmentable,
    #[error("a segment would be longer than an IP packet can be")]
    SegmentTooLong,
}

/// The offloads that a send WQE asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transmit {
    pub l3_checksum: bool,
    pub l4_checksum: bool,
    /// The most data in one TCP segment or UDP datagram. Segments always get both checksums.
    pub mss: Option<NonZeroU16>,
    pub vlan_tci: Option<u16>,
}

impl Transmit {
    /// Emits each finished frame, padded to 60 bytes, and uses `frame` as scratch space.
    ///
    /// A checksum that is asked for a protocol that has none is ignored, as on a real card.
    pub fn apply(&self, frame: &mut Vec<u8>, mut emit: impl FnMut(&[u8])) -> Result<(), Malformed> {
        if frame.len() < ETHERNET_LEN {
            return Err(Malformed::TooShort);
        }
        if let Some(tci) = self.vlan_tci {
            let tag = [ether_type::VLAN, tci].map(u16::to_be_bytes);
            frame.splice(MACS_LEN..MACS_LEN, tag.as_flattened().iter().copied());
        }
        let headers = Headers::locate(frame);
        if let Some(mss) = self.mss {
            let headers = headers.filter(|found| found.l4.is_some());
            return segment(frame, headers.ok_or(Malformed::NotSegmentable)?, mss, emit);
        }
        if let Some(headers) = headers {
            if self.l3_checksum {
                fill_l3_checksum(frame, &headers);
            }
            if self.l4_checksum {
                fill_l4_checksum(frame, &headers);
            }
        }
        emit_padded(frame, &mut emit);
        Ok(())
    }
}

/// Cuts a frame up in place: the headers slide forward over data that has been emitted.
///
/// The frame's own length counts, since Linux leaves that of one segment in some IP headers.
fn segment(
    frame: &mut [u8],
    mut headers: Headers,
    mss: NonZeroU16,
    mut emit: impl FnMut(&[u8]),
) -> Result<(), Malformed> {
    let Headers { ip, transport, data, .. } = headers;
    let total = frame.len() - data;
    let step = usize::from(mss.get());
    let length = |len: usize| u16::try_from(len).map_err(|_| Malformed::SegmentTooLong);
    let mut tcp_flags =
        (headers.l4 == Some(L4::Tcp)).then(|| byte(frame, transport + TCP_FLAGS_AT));

    for start in (0..total.max(1)).step_by(step) {
        let is_last = total - start <= step;
        headers.end = data + step.min(total - start);
        if start > 0 {
            frame.copy_within(start - step..start - step + data, start);
        }
        let segment = frame.get_mut(start..start + headers.end).ok_or(Malformed::TooShort)?;
        if start > 0 {
            advance_numbers(segment, &headers, mss);
        }
        match headers.l3 {
            L3::Ipv4 => set_be16(segment, ip + 2, length(headers.end - ip)?),
            L3::Ipv6 => set_be16(segment, ip + 4, length(headers.end - ip - IPV6_HEADER_LEN)?),
        }
        match &mut tcp_flags {
            Some(flags) => {
                let withheld = if is_last { 0 } else { TCP_FIN_AND_PSH };
                put(segment, transport + TCP_FLAGS_AT, &[*flags & !withheld]);
                *flags &= !TCP_CWR;
            }
            None => set_be16(segment, transport + 4, length(headers.end - transport)?),
        }
        fill_l3_checksum(segment, &headers);
        fill_l4_checksum(segment, &headers);
        emit_padded(segment, &mut emit);
    }
    Ok(())
}

/// Moves the IPv4 identification and the TCP sequence number on by one segment.
fn advance_numbers(segment: &mut [u8], headers: &Headers, mss: NonZeroU16) {
    if headers.l3 == L3::Ipv4
        && let Some(id) = segment.get_mut(headers.ip + 4..).and_then(<[u8]>::first_chunk_mut)
    {
        *id = u16::from_be_bytes(*id).wrapping_add(1).to_be_bytes();
    }
    if headers.l4 == Some(L4::Tcp)
        && let Some(sequence) =
            segment.get_mut(headers.transport + 4..).and_then(<[u8]>::first_chunk_mut)
    {
        *sequence = u32::from_be_bytes(*sequence).wrapping_add(mss.get().into()).to_be_bytes();
    }
}

fn emit_padded(frame: &[u8], emit: &mut impl FnMut(&[u8])) {
    if frame.len() >= MIN_FRAME_LEN {
        emit(frame);
    } else {
        let mut padded = [0; MIN_FRAME_LEN];
        put(&mut padded, 0, frame);
        emit(&padded);
    }
}

fn fill_l3_checksum(frame: &mut [u8], headers: &Headers) {
    if headers.l3 == L3::Ipv4 {
        set_be16(frame, headers.ip + IPV4_CHECKSUM_AT, 0);
        let sum = checksum(part(frame, headers.ipv4_header(frame)));
        set_be16(frame, headers.ip + IPV4_CHECKSUM_AT, !sum);
    }
}

fn fill_l4_checksum(frame: &mut [u8], headers: &Headers) {
    let Some(l4) = headers.l4 else { return };
    let at = l4_checksum_at(headers, l4);
    set_be16(frame, at, 0);
    let transport = checksum(part(frame, headers.transport..headers.end));
    let value = !joined(pseudo_sum(frame, headers, l4), 0, transport);
    // To UDP, zero means that there is no checksum.
    set_be16(frame, at, if value == 0 && l4 == L4::Udp { u16::MAX } else { value });
}

fn l4_checksum_at(headers: &Headers, l4: L4) -> usize {
    match l4 {
        L4::Tcp => headers.transport + 16,
        L4::Udp => headers.transport + 6,
    }
}

/// The sum of the pseudo-header.
fn pseudo_sum(frame: &[u8], headers: &Headers, l4: L4) -> u16 {
    let protocol = match l4 {
        L4::Tcp => IpNumber::TCP,
        L4::Udp => IpNumber::UDP,
    };
    let sum = Sum16BitWords::new()
        .add_slice(part(frame, headers.addresses()))
        .add_2bytes([0, protocol.0])
        .add_slice(&(headers.end - headers.transport).to_be_bytes());
    !sum.ones_complement().to_be()
}

/// The ones' complement sum of big-endian 16-bit words, not inverted.
pub fn checksum(bytes: &[u8]) -> u16 {
    !Sum16BitWords::new().add_slice(bytes).ones_complement().to_be()
}

/// The sum of `len` bytes whose sum is `first`, and of those after them whose sum is `second`.
pub fn joined(first: u16, len: usize, second: u16) -> u16 {
    let (sum, carry) = first.overflowing_add(second.rotate_left(8 * u32::from(len % 2 == 1)));
    sum + u16::from(carry)
}

/// Sets the congestion mark of an ECN-capable IP packet, and says whether it was one.
pub(crate) fn mark_congestion(frame: &mut [u8]) -> bool {
    let Some(headers) = Headers::locate(frame) else { return false };
    let bits = if headers.l3 == L3::Ipv4 { ecn::MARKED } else { ecn::MARKED << 4 };
    let class = byte(frame, headers.ip + 1);
    let capable = class & bits != 0;
    if capable {
        put(frame, headers.ip + 1, &[class | bits]);
        fill_l3_checksum(frame, &headers);
    }
    capable
}

/// What a card tells its driver about a frame that it received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inspection<'a> {
    pub l3: Option<L3>,
    /// None for a fragment.
    pub l4: Option<L4>,
    /// Whether the IP packet is whole, and its header checksum right.
    pub l3_ok: bool,
    /// Whether the TCP or UDP checksum is right, or absent where UDP over IPv4 allows that.
    pub l4_ok: bool,
    pub vlan_tci: Option<u16>,
    /// The sum of all that follows the Ethernet header and that tag.
    pub sum: u16,
    /// The source and then the destination address; empty without `l3`.
    pub addresses: &'a [u8],
    /// The source and then the destination port; empty without `l4`.
    pub ports: &'a [u8],
}

/// Parses a received frame and verifies its checksums.
pub fn inspect(frame: &[u8]) -> Inspection<'_> {
    let vlan_tci = vlan_tci(frame);
    let start = ETHERNET_LEN + vlan_tci.map_or(0, |_| 4);
    let Some(headers) = Headers::locate(frame) else {
        let sum = checksum(frame.get(start..).unwrap_or_default());
        return Inspection { vlan_tci, sum, ..Inspection::default() };
    };
    let Headers { l3, l4, transport, end, truncated, .. } = headers;
    let transport_sum = checksum(part(frame, transport..end));
    let packet_sum =
        joined(checksum(part(frame, start..transport)), transport - start, transport_sum);
    let l3_sum_ok = l3 == L3::Ipv6 || checksum(part(frame, headers.ipv4_header(frame))) == u16::MAX;
    let l4_sum_ok = l4.is_some_and(|l4| match (l4, be16(frame, l4_checksum_at(&headers, l4))) {
        (L4::Udp, Some(0)) => l3 == L3::Ipv4,
        _ => joined(pseudo_sum(frame, &headers, l4), 0, transport_sum) == u16::MAX,
    });
    Inspection {
        l3: Some(l3),
        l4,
        l3_ok: l3_sum_ok && !truncated,
        l4_ok: l4_sum_ok && !truncated,
        vlan_tci,
        sum: joined(packet_sum, end - start, checksum(part(frame, end..))),
        addresses: part(frame, headers.addresses()),
        ports: l4.map_or(&[], |_| part(frame, transport..transport + 4)),
    }
}

/// The Toeplitz hash of receive-side scaling. The key covers 36 bytes of input.
pub fn toeplitz(key: &[u8; 40], input: impl IntoIterator<Item = u8>) -> u32 {
    let mut hash = 0;
    for (byte, window) in input.into_iter().zip(key.array_windows()) {
        let [a, b, c, d, e] = *window;
        let window = u64::from_be_bytes([0, 0, 0, a, b, c, d, e]);
        for bit in (0..8).filter(|bit| byte >> bit & 1 != 0) {
            hash ^= (window >> (bit + 1)).wrapping_as::<u32>();
        }
    }
    hash
}
