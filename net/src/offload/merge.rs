//! Large receive offload: which TCP segments may be joined, and what the whole adds up to.

use az::WrappingAs;
use etherparse::TcpHeaderSlice;

use super::Inspection;
use crate::checksum::{IPV4_CHECKSUM_AT, checksum, joined, l4_checksum_at, pseudo_sum};
use crate::headers::{Headers, IPV6_LEN, L3, L4, TCP_FLAGS_AT, byte, put};

const TCP_PSH: u8 = 0x08;
const TCP_ACK: u8 = 0x10;
/// Two VLAN tags, IPv6, and TCP with the most options.
const LONGEST_HEADERS: usize = 22 + IPV6_LEN + 60;

/// Consecutive data of one TCP connection, from one segment or several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// The headers, with zeros in the fields that may differ between segments.
    common: [u8; LONGEST_HEADERS],
    sequence: u32,
    tcp_len: usize,
    /// Where the data starts in the first frame.
    pub start: usize,
    /// The bytes of data.
    pub len: usize,
    /// The ones' complement sum of the data.
    pub sum: u16,
    pub segments: u8,
    /// Whether the last segment had PSH, after which nothing should wait.
    pub pushed: bool,
    pub hop_limit: u8,
    pub acknowledged: u32,
    pub window: u16,
}

impl Run {
    /// The run of one frame: a sound TCP segment with data, no flags but ACK and PSH, and no IP
    /// options or extensions.
    pub fn of(frame: &[u8], inspection: &Inspection<'_>) -> Option<Self> {
        let sound = inspection.l4 == Some(L4::Tcp) && inspection.l3_ok && inspection.l4_ok;
        let headers = Headers::locate(frame).filter(|_| sound)?;
        let Headers { ip, transport, data, end, .. } = headers;
        let (hop_limit_at, varying) = match headers.l3 {
            L3::Ipv4 => (8, [2..6, IPV4_CHECKSUM_AT..IPV4_CHECKSUM_AT + 2]),
            L3::Ipv6 => (7, [4..6, 0..0]),
        };
        let tcp = TcpHeaderSlice::from_slice(frame.get(transport..data)?).ok()?;
        let flags = byte(frame, transport + TCP_FLAGS_AT);
        if !headers.has_plain_ip() || flags & !TCP_PSH != TCP_ACK || data == end {
            return None;
        }
        let mut common = [0; LONGEST_HEADERS];
        common.get_mut(..data)?.copy_from_slice(frame.get(..data)?);
        for field in varying {
            common.get_mut(ip + field.start..ip + field.end)?.fill(0);
        }
        put(&mut common, transport + 4, &[0; 4]);
        put(&mut common, l4_checksum_at(&headers, L4::Tcp), &[0; 2]);
        put(&mut common, transport + TCP_FLAGS_AT, &[TCP_ACK]);
        Some(Self {
            common,
            sequence: tcp.sequence_number(),
            tcp_len: data - transport,
            start: data,
            len: end - data,
            // The segment's checksum is right, so its data makes up what the rest lacks.
            sum: !joined(pseudo_sum(frame, &headers, L4::Tcp), 0, checksum(tcp.slice())),
            segments: 1,
            pushed: tcp.psh(),
            hop_limit: byte(frame, ip + hop_limit_at),
            acknowledged: tcp.acknowledgment_number(),
            window: tcp.window_size(),
        })
    }

    /// This run and then `next`, if that follows it and the IP payload stays within `limit`.
    pub fn followed_by(&self, next: &Self, limit: usize) -> Option<Self> {
        let follows = self.common == next.common
            && self.sequence.wrapping_add(self.len.wrapping_as::<u32>()) == next.sequence
            && self.tcp_len + self.len + next.len <= limit;
        Some(Self {
            segments: self.segments.checked_add(next.segments).filter(|_| follows)?,
            len: self.len + next.len,
            sum: joined(self.sum, self.len, next.sum),
            pushed: next.pushed,
            ..*self
        })
    }
}
