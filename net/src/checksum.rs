//! The checksums of IPv4, TCP and UDP.

use etherparse::IpNumber;
use etherparse::checksum::Sum16BitWords;

use crate::headers::{Headers, L3, L4, part, set_be16};

pub(crate) const IPV4_CHECKSUM_AT: usize = 10;

pub(crate) fn fill_l3_checksum(frame: &mut [u8], headers: &Headers) {
    if headers.l3 == L3::Ipv4 {
        set_be16(frame, headers.ip + IPV4_CHECKSUM_AT, 0);
        let sum = checksum(part(frame, headers.ipv4_header(frame)));
        set_be16(frame, headers.ip + IPV4_CHECKSUM_AT, !sum);
    }
}

pub(crate) fn fill_l4_checksum(frame: &mut [u8], headers: &Headers) {
    let Some(l4) = headers.l4 else { return };
    let at = l4_checksum_at(headers, l4);
    set_be16(frame, at, 0);
    let transport = checksum(part(frame, headers.transport..headers.end));
    let value = !joined(pseudo_sum(frame, headers, l4), 0, transport);
    // To UDP, zero means that there is no checksum.
    set_be16(frame, at, if value == 0 && l4 == L4::Udp { u16::MAX } else { value });
}

pub(crate) fn l4_checksum_at(headers: &Headers, l4: L4) -> usize {
    match l4 {
        L4::Tcp => headers.transport + 16,
        L4::Udp => headers.transport + 6,
    }
}

/// The sum of the pseudo-header.
pub(crate) fn pseudo_sum(frame: &[u8], headers: &Headers, l4: L4) -> u16 {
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
