//! From headers to bytes.

use az::SaturatingAs;
use cxemu_pcie::DmaError;
use etherparse::{IpNumber, UdpHeader};

use super::icrc;
use crate::checksum::{IPV4_CHECKSUM_AT, checksum};
use crate::headers::{IPV4_LEN, IPV6_LEN, L3, MIN_FRAME_LEN, ether_type, part, put, set_be16};
use crate::{
    Acknowledgement, Atomic, Operation, Packet, Position, ROCE_PORT, Remote, RoceHeader, Trailer,
    Train, Transport,
};

/// Turns one sender's packets into frames.
#[derive(Clone, Debug, Default)]
pub struct Encoder {
    /// The IPv4 identification of the next packet. A real card counts it up across all its QPs.
    pub identification: u16,
    frame: Vec<u8>,
}

impl Encoder {
    /// Emits each frame of a packet, of at least 60 bytes and without its FCS.
    pub fn encode(&mut self, packet: &Packet, mut emit: impl FnMut(&[u8])) -> Result<(), DmaError> {
        match packet {
            Packet::Frame(frame) => emit(frame),
            Packet::Roce(train) => {
                for single in train.singles() {
                    self.build(&single)?;
                    emit(&self.frame);
                }
            }
        }
        Ok(())
    }

    fn build(&mut self, Train { header, payload, .. }: &Train) -> Result<(), DmaError> {
        let route = &header.route;
        let (l3, ether_type) = if route.is_ipv4() {
            (L3::Ipv4, ether_type::IPV4)
        } else {
            (L3::Ipv6, ether_type::IPV6)
        };
        self.frame.clear();
        self.frame.extend(route.destination_mac.0);
        self.frame.extend(route.source_mac.0);
        if let Some(tci) = route.vlan_tci {
            self.halves([ether_type::VLAN, tci]);
        }
        self.halves([ether_type]);

        let ip = self.frame.len();
        let ip_header = header.ip_header(payload.len(), self.identification);
        self.identification = self.identification.wrapping_add(1);
        self.frame.extend(part(&ip_header, IPV6_LEN - l3.header_len()..));
        let udp_len = UdpHeader::LEN + header.transport_len(payload.len());
        self.halves([route.source_port, ROCE_PORT, udp_len.saturating_as::<u16>(), 0]);

        let padding = payload.len().next_multiple_of(4) - payload.len();
        self.base_header(header, padding.saturating_as::<u8>());
        if let Some(queue) = header.named_queue() {
            self.tagged(0, queue);
        }
        self.extended_headers(header.operation);
        payload.append_to(&mut self.frame)?;
        self.frame.resize(self.frame.len() + padding, 0);
        let sum = icrc(l3, part(&self.frame, ip..));
        self.frame.extend(if header.corrupt { sum.map(|byte| !byte) } else { sum });
        self.frame.resize(self.frame.len().max(MIN_FRAME_LEN), 0);
        Ok(())
    }

    fn base_header(&mut self, header: &RoceHeader, padding: u8) {
        // A CNP has the BECN bit, and every other packet the MigReq bit.
        let is_cnp = header.transport == Transport::Cnp;
        let flags = u8::from(header.solicited) << 7 | u8::from(!is_cnp) << 6 | padding << 4;
        self.frame.extend([header.opcode(), flags]);
        self.halves([crate::DEFAULT_P_KEY]);
        self.tagged(u8::from(is_cnp) << 6, header.destination.0);
        self.tagged(u8::from(header.ack_request) << 7, header.psn.number());
    }

    fn extended_headers(&mut self, operation: Operation) {
        let ack = Acknowledgement::Ack.syndrome();
        match operation {
            Operation::Send { trailer, .. } => self.trailer(trailer),
            Operation::Write { position, remote, trailer } => {
                if position.starts() {
                    self.remote(remote);
                }
                self.trailer(trailer);
            }
            Operation::Read(remote) => self.remote(remote),
            Operation::Atomic { remote, atomic } => {
                let (operand, compare) = match atomic {
                    Atomic::CompareSwap { compare, swap } => (swap, compare),
                    Atomic::FetchAdd(add) => (add, 0),
                };
                self.frame.extend(remote.address.to_be_bytes());
                self.frame.extend(remote.key.0.to_be_bytes());
                self.frame.extend(operand.to_be_bytes());
                self.frame.extend(compare.to_be_bytes());
            }
            Operation::Datagram { q_key, source, immediate } => {
                self.frame.extend(q_key.to_be_bytes());
                self.tagged(0, source.0);
                self.trailer(immediate.map_or(Trailer::None, Trailer::Immediate));
            }
            Operation::ReadResponse { position: Position::Middle, .. } => {}
            Operation::ReadResponse { msn, .. } => self.tagged(ack, msn),
            Operation::Acknowledge { kind, msn } => self.tagged(kind.syndrome(), msn),
            Operation::AtomicAcknowledge { original, msn } => {
                self.tagged(ack, msn);
                self.frame.extend(original.to_be_bytes());
            }
            Operation::CongestionNotification => self.frame.extend([0; 16]),
            Operation::Connect { key, serial } => {
                self.frame.extend(key.to_be_bytes());
                self.frame.extend(serial.to_be_bytes());
            }
        }
    }

    fn remote(&mut self, remote: Remote) {
        self.frame.extend(remote.address.to_be_bytes());
        self.frame.extend(remote.key.0.to_be_bytes());
        self.frame.extend(remote.len.to_be_bytes());
    }

    fn trailer(&mut self, trailer: Trailer) {
        match trailer {
            Trailer::None => {}
            Trailer::Immediate(data) => self.frame.extend(data.to_be_bytes()),
            Trailer::Invalidate(key) => self.frame.extend(key.0.to_be_bytes()),
        }
    }

    fn halves<const N: usize>(&mut self, halves: [u16; N]) {
        self.frame.extend(halves.map(u16::to_be_bytes).as_flattened());
    }

    /// A word made of one byte and a 24-bit number.
    fn tagged(&mut self, byte: u8, number: u32) {
        let [_, high, middle, low] = number.to_be_bytes();
        self.frame.extend([byte, high, middle, low]);
    }
}

impl RoceHeader {
    /// What a UD receive buffer starts with: the IPv6 header, or 20 zeros and the IPv4 header.
    pub fn grh(&self, payload_len: usize) -> [u8; IPV6_LEN] {
        self.ip_header(payload_len, 0)
    }

    /// The IP header, at the end of 40 bytes.
    fn ip_header(&self, payload_len: usize, identification: u16) -> [u8; IPV6_LEN] {
        const DONT_FRAGMENT: u16 = 0x4000;
        let route = &self.route;
        let udp_len = UdpHeader::LEN + self.transport_len(payload_len);
        let (source, destination) = (route.source.octets(), route.destination.octets());
        let mut bytes = [0; IPV6_LEN];
        if route.is_ipv4() {
            let ip = &mut bytes[IPV6_LEN - IPV4_LEN..];
            put(ip, 0, &[0x45, route.traffic_class]);
            set_be16(ip, 2, (IPV4_LEN + udp_len).saturating_as::<u16>());
            set_be16(ip, 4, identification);
            set_be16(ip, 6, DONT_FRAGMENT);
            put(ip, 8, &[route.hop_limit, IpNumber::UDP.0]);
            put(ip, 12, &source[12..]);
            put(ip, 16, &destination[12..]);
            set_be16(ip, IPV4_CHECKSUM_AT, !checksum(ip));
        } else {
            let first =
                6 << 28 | u32::from(route.traffic_class) << 20 | route.flow_label & 0xf_ffff;
            bytes[..4].copy_from_slice(&first.to_be_bytes());
            set_be16(&mut bytes, 4, udp_len.saturating_as::<u16>());
            bytes[6..8].copy_from_slice(&[IpNumber::UDP.0, route.hop_limit]);
            bytes[8..24].copy_from_slice(&source);
            bytes[24..].copy_from_slice(&destination);
        }
        bytes
    }
}
