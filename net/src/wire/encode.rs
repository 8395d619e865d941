//! From headers to bytes.

use etherparse::{IpNumber, UdpHeader};

use crate::headers::set_be16;
use crate::{RoceHeader, offload};

const IPV4_LEN: usize = 20;
const GRH_LEN: usize = 40;

impl RoceHeader {
    /// What a UD receive buffer starts with: the IPv6 header, or 20 zeros and the IPv4 header.
    pub fn grh(&self, payload_len: usize) -> [u8; GRH_LEN] {
        self.ip_header(payload_len, 0)
    }

    /// The IP header, at the end of 40 bytes.
    fn ip_header(&self, payload_len: usize, identification: u16) -> [u8; GRH_LEN] {
        const DONT_FRAGMENT: u16 = 0x4000;
        let route = &self.route;
        let udp_len = UdpHeader::LEN + self.transport_len(payload_len);
        let (source, destination) = (route.source.octets(), route.destination.octets());
        let mut bytes = [0; GRH_LEN];
        if route.is_ipv4() {
            let ip = &mut bytes[GRH_LEN - IPV4_LEN..];
            ip[..2].copy_from_slice(&[0x45, route.traffic_class]);
            set_be16(ip, 2, (IPV4_LEN + udp_len) as u16);
            set_be16(ip, 4, identification);
            set_be16(ip, 6, DONT_FRAGMENT);
            ip[8..10].copy_from_slice(&[route.hop_limit, IpNumber::UDP.0]);
            ip[12..16].copy_from_slice(&source[12..]);
            ip[16..].copy_from_slice(&destination[12..]);
            set_be16(ip, 10, !offload::checksum(ip));
        } else {
            let first =
                6 << 28 | u32::from(route.traffic_class) << 20 | route.flow_label & 0xf_ffff;
            bytes[..4].copy_from_slice(&first.to_be_bytes());
            set_be16(&mut bytes, 4, udp_len as u16);
            bytes[6..8].copy_from_slice(&[IpNumber::UDP.0, route.hop_limit]);
            bytes[8..24].copy_from_slice(&source);
            bytes[24..].copy_from_slice(&destination);
        }
        bytes
    }
}
