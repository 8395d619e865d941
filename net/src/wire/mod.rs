//! RoCE v2 packets as bytes, for frames that leave the process, are captured or are corrupted.

mod decode;
mod encode;
mod opcode;

pub use decode::{Invalid, decode, pad, receive};
pub use encode::Encoder;
pub use opcode::OPERATION_NAMES;

use etherparse::UdpHeader;

use crate::Acknowledgement;
use crate::headers::{IPV6_LEN, L3};

pub(crate) const BTH_LEN: usize = 12;
pub(crate) const ICRC_LEN: usize = 4;

/// The invariant CRC of the bytes from the IP header to the padding, which include a whole BTH.
#[expect(clippy::indexing_slicing, reason = "the offsets are constants within the headers")]
fn icrc(l3: L3, packet: &[u8]) -> [u8; ICRC_LEN] {
    let udp = l3.header_len();
    let (headers, rest) = packet.split_at(udp + UdpHeader::LEN + BTH_LEN);
    let mut masked = [0; IPV6_LEN + UdpHeader::LEN + BTH_LEN];
    let masked = &mut masked[..headers.len()];
    masked.copy_from_slice(headers);

    // What a router may change counts as ones: the traffic class, flow label, hop limit and
    // checksums, and the BTH's congestion bits.
    let variant_in_ip = match l3 {
        L3::Ipv4 => [1, 8, 10, 11],
        L3::Ipv6 => {
            masked[0] |= 0x0f;
            [1, 2, 3, 7]
        }
    };
    for at in variant_in_ip.into_iter().chain([udp + 6, udp + 7, udp + UdpHeader::LEN + 4]) {
        masked[at] = 0xff;
    }

    let mut crc = crc32fast::Hasher::new();
    // In place of InfiniBand's local route header.
    crc.update(&[0xff; 8]);
    crc.update(masked);
    crc.update(rest);
    crc.finalize().to_le_bytes()
}

impl Acknowledgement {
    /// The AETH syndrome. An ACK carries no credit count, as on real cards.
    fn syndrome(self) -> u8 {
        match self {
            Self::Ack => 0x00,
            Self::NotReady(timer) => 0x20 | timer & 0x1f,
            Self::SequenceError => 0x60,
            Self::InvalidRequest => 0x61,
            Self::AccessError => 0x62,
            Self::OperationalError => 0x63,
        }
    }

    fn from_syndrome(syndrome: u8) -> Option<Self> {
        Some(match syndrome {
            0x00..=0x1f => Self::Ack,
            0x20..=0x3f => Self::NotReady(syndrome & 0x1f),
            0x60 => Self::SequenceError,
            0x61 => Self::InvalidRequest,
            0x62 => Self::AccessError,
            0x63 => Self::OperationalError,
            _ => return None,
        })
    }
}
