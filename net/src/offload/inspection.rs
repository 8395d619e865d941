//! What a received frame holds, and whether its checksums are right.

use crate::checksum::{checksum, joined, l4_checksum_at, pseudo_sum};
use crate::headers::{Headers, L3, L4, be16, ethernet_len, part, vlan_tci};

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
    let start = ethernet_len(frame);
    let Some(headers) = Headers::locate(frame) else {
        let sum = checksum(part(frame, start..));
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
