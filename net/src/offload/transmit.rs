//! The offloads of a send: a VLAN tag, checksums and segmentation.

use std::num::NonZeroU16;

use crate::checksum::{fill_l3_checksum, fill_l4_checksum};
use crate::headers::{
    ETHERNET_LEN, Headers, IPV6_LEN, L3, L4, MACS_LEN, MIN_FRAME_LEN, TCP_FLAGS_AT, byte,
    ether_type, put, set_be16,
};

const TCP_FIN_AND_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;
/// The most bytes that the headers of one frame's segments may add up to. Linux asks for at most
/// 65,535 segments, and this gives each 256.
const MAX_REPEATED_BYTES: usize = 16 << 20;

/// A frame to which the requested offloads cannot be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the frame is shorter than an Ethernet header")]
    TooShort,
    #[error("only TCP and UDP packets can be segmented")]
    NotSegmentable,
    #[error("a segment would be longer than an IP packet can be")]
    SegmentTooLong,
    #[error("the segments are too many for headers of this length")]
    TooManySegments,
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
    if total.div_ceil(step).saturating_mul(data) > MAX_REPEATED_BYTES {
        return Err(Malformed::TooManySegments);
    }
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
            L3::Ipv6 => set_be16(segment, ip + 4, length(headers.end - ip - IPV6_LEN)?),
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
