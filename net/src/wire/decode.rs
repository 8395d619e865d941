//! From bytes to headers.

use std::net::Ipv4Addr;

use cxemu_ifc::{MemoryKey, Qpn, Srqn};
use etherparse::{Ipv4HeaderSlice, Ipv6HeaderSlice, UdpHeader};

use super::{BTH_LEN, icrc, opcode};
use crate::checksum::checksum;
use crate::headers::{
    ETHERNET_LEN, Headers, L3, L4, MIN_FRAME_LEN, be16, byte, ethernet_len, part, vlan_tci,
};
use crate::{
    Acknowledgement, Atomic, Operation, Packet, Payload, Position, Psn, ROCE_PORT, Remote,
    RoceHeader, Route, Trailer, Train, Transport,
};

/// Why a frame for the RoCE port is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("its length does not fit its headers")]
    Length,
    #[error("its IP header is damaged")]
    IpHeader,
    #[error("its ICRC is wrong")]
    Icrc,
    #[error("its transport header has an unknown version")]
    Version,
    #[error("its P_Key {0:#x} is not the default partition's")]
    Partition(u16),
    #[error("its opcode {0:#x} is unknown")]
    Opcode(u8),
    #[error("its AETH syndrome {0:#x} is unknown")]
    Syndrome(u8),
}

/// The RoCE v2 packet in a frame, checked; or the frame itself if it holds anything else.
///
/// A RoCE v2 packet has at most one VLAN tag, and no IP options, extensions or fragments.
pub fn decode(frame: &[u8]) -> Result<Packet<'_>, Invalid> {
    match receive(frame)? {
        Packet::Roce(train) if train.header.corrupt => Err(Invalid::Icrc),
        packet => Ok(packet),
    }
}

/// Pads a short frame as a MAC would, since virtual NICs leave that out. One that was cut short,
/// in its Ethernet header or its IP packet, stays a runt.
pub fn pad(frame: &mut Vec<u8>) {
    if (ETHERNET_LEN..MIN_FRAME_LEN).contains(&frame.len())
        && !Headers::locate(frame).is_some_and(|headers| headers.truncated)
    {
        frame.resize(MIN_FRAME_LEN, 0);
    }
}

/// Like [`decode`], but a wrong ICRC gives a `corrupt` packet with the frame's route and length,
/// for the addressed card to count.
pub fn receive(frame: &[u8]) -> Result<Packet<'_>, Invalid> {
    let is_roce = |headers: &Headers| {
        headers.l4 == Some(L4::Udp)
            && headers.ip == ethernet_len(frame)
            && headers.has_plain_ip()
            && be16(frame, headers.transport + 2) == Some(ROCE_PORT)
    };
    // A runt is the MAC's to drop.
    let is_runt = |headers: &Headers| headers.truncated && frame.len() < MIN_FRAME_LEN;
    let Some(headers) = Headers::locate(frame).filter(|h| is_roce(h) && !is_runt(h)) else {
        return Ok(Packet::Frame(frame));
    };

    let udp_len = headers.end - headers.transport;
    let (covered, sent_icrc) =
        part(frame, headers.ip..headers.end).split_last_chunk().ok_or(Invalid::Length)?;
    let transport = part(covered, headers.l3.header_len() + UdpHeader::LEN..);
    if headers.truncated
        || be16(frame, headers.transport + 4).map(usize::from) != Some(udp_len)
        || !udp_len.is_multiple_of(4)
        || transport.len() < BTH_LEN
    {
        return Err(Invalid::Length);
    }
    let route = route(frame, &headers).ok_or(Invalid::IpHeader)?;
    if icrc(headers.l3, covered) != *sent_icrc {
        return Ok(Packet::Roce(corrupt(route, part(transport, BTH_LEN..))));
    }
    Reader(transport).packet(route).map(Packet::Roce)
}

/// No transport header can be trusted, so the plainest stands in for them.
fn corrupt(route: Route, after_bth: &[u8]) -> Train<'_> {
    let header = RoceHeader {
        route,
        transport: Transport::Rc,
        operation: Operation::Send { position: Position::Only, trailer: Trailer::None },
        destination: Qpn(0),
        psn: Psn::default(),
        ack_request: false,
        solicited: false,
        xrc_srq: Srqn(0),
        initiator: Qpn(0),
        corrupt: true,
    };
    Train::new(header, 1, Payload::Bytes(after_bth))
}

fn route(frame: &[u8], headers: &Headers) -> Option<Route> {
    let ip = part(frame, headers.ip..headers.transport);
    let (source, destination, traffic_class, hop_limit, flow_label) = match headers.l3 {
        L3::Ipv4 if checksum(ip) != u16::MAX => return None,
        L3::Ipv4 => {
            let v4 = Ipv4HeaderSlice::from_slice(ip).ok()?;
            let gid = |address| Ipv4Addr::from_octets(address).to_ipv6_mapped();
            (gid(v4.source()), gid(v4.destination()), byte(ip, 1), v4.ttl(), 0)
        }
        L3::Ipv6 => {
            let v6 = Ipv6HeaderSlice::from_slice(ip).ok()?;
            let label = v6.flow_label().value();
            (v6.source_addr(), v6.destination_addr(), v6.traffic_class(), v6.hop_limit(), label)
        }
    };
    let (ethernet, tag) = (Packet::Frame(frame), vlan_tci(frame));
    let route = Route {
        destination_mac: ethernet.destination(),
        source_mac: ethernet.source(),
        vlan_tci: tag,
        source,
        destination,
        traffic_class,
        hop_limit,
        flow_label,
        source_port: be16(frame, headers.transport)?,
        // Without a tag, by the usual map of eight DSCP values to each priority.
        priority: tag.map_or(traffic_class >> 5, |_| ethernet.priority()),
    };
    // An IPv6 header must not pose as IPv4 by a mapped address.
    (route.is_ipv4() == (headers.l3 == L3::Ipv4)).then_some(route)
}

/// The bytes from the BTH to the padding that have not been read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn packet(mut self, route: Route) -> Result<Train<'a>, Invalid> {
        let [opcode, flags] = self.bytes()?;
        let partition = u16::from_be_bytes(self.bytes()?);
        let (_, destination) = self.tagged()?;
        let (ack_flags, psn) = self.tagged()?;
        if flags & 0x0f != 0 {
            return Err(Invalid::Version);
        }
        // The port is a full member, so a limited one may talk to it.
        if partition | 0x8000 != crate::DEFAULT_P_KEY {
            return Err(Invalid::Partition(partition));
        }
        let (transport, code) = opcode::split(opcode).ok_or(Invalid::Opcode(opcode))?;
        let is_request = !matches!(code, 0x0d..=0x12);
        let mut queue_on = |wanted| match transport == wanted && is_request {
            true => self.tagged().map(|(_, queue)| queue),
            false => Ok(0),
        };
        let (xrc_srq, initiator) = (Srqn(queue_on(Transport::Xrc)?), Qpn(queue_on(Transport::Dc)?));
        let operation = self.operation(transport, code)?;

        let padding = usize::from(flags >> 4 & 3);
        let payload = part(self.0, ..self.0.len().checked_sub(padding).ok_or(Invalid::Length)?);
        if !self.0.is_empty() && !carries_data(operation) {
            return Err(Invalid::Length);
        }
        let header = RoceHeader {
            route,
            transport,
            operation,
            destination: Qpn(destination),
            psn: Psn::new(psn),
            ack_request: ack_flags & 0x80 != 0,
            solicited: flags & 0x80 != 0,
            xrc_srq,
            initiator,
            corrupt: false,
        };
        Ok(Train::new(header, 1, Payload::Bytes(payload)))
    }

    fn operation(&mut self, transport: Transport, code: u8) -> Result<Operation, Invalid> {
        use Position::{First, Last, Middle, Only};
        Ok(match (transport, code) {
            (Transport::Cnp, _) => {
                self.bytes::<16>()?;
                Operation::CongestionNotification
            }
            (Transport::Ud, _) => Operation::Datagram {
                q_key: self.word()?,
                source: Qpn(self.tagged()?.1),
                immediate: (code == 0x05).then(|| self.word()).transpose()?,
            },
            (_, 0x00..=0x05) => {
                let (position, immediate) = segment(code);
                Operation::Send { position, trailer: self.immediate_if(immediate)? }
            }
            (_, 0x06..=0x0b) => {
                let (position, immediate) = segment(code - 0x06);
                let remote = if position.starts() { self.remote()? } else { Remote::default() };
                Operation::Write { position, remote, trailer: self.immediate_if(immediate)? }
            }
            (_, 0x0c) => Operation::Read(self.remote()?),
            (_, 0x0d) => Operation::ReadResponse { position: First, msn: self.positive_ack()? },
            (_, 0x0e) => Operation::ReadResponse { position: Middle, msn: 0 },
            (_, 0x0f) => Operation::ReadResponse { position: Last, msn: self.positive_ack()? },
            (_, 0x10) => Operation::ReadResponse { position: Only, msn: self.positive_ack()? },
            (_, 0x11) => {
                let (kind, msn) = self.ack()?;
                Operation::Acknowledge { kind, msn }
            }
            (_, 0x12) => {
                let msn = self.positive_ack()?;
                Operation::AtomicAcknowledge { original: self.long()?, msn }
            }
            (_, 0x13 | 0x14) => {
                let remote = Remote { address: self.long()?, key: MemoryKey(self.word()?), len: 8 };
                let (operand, compare) = (self.long()?, self.long()?);
                let atomic = match code {
                    0x13 => Atomic::CompareSwap { compare, swap: operand },
                    _ => Atomic::FetchAdd(operand),
                };
                Operation::Atomic { remote, atomic }
            }
            (_, 0x16 | 0x17) => Operation::Send {
                position: if code == 0x16 { Last } else { Only },
                trailer: Trailer::Invalidate(MemoryKey(self.word()?)),
            },
            (_, 0x18) => Operation::Connect { key: self.long()?, serial: self.word()? },
            _ => return Err(Invalid::Opcode(transport as u8 | code)),
        })
    }

    fn immediate_if(&mut self, present: bool) -> Result<Trailer, Invalid> {
        Ok(if present { Trailer::Immediate(self.word()?) } else { Trailer::None })
    }

    fn remote(&mut self) -> Result<Remote, Invalid> {
        Ok(Remote { address: self.long()?, key: MemoryKey(self.word()?), len: self.word()? })
    }

    fn ack(&mut self) -> Result<(Acknowledgement, u32), Invalid> {
        let (syndrome, msn) = self.tagged()?;
        Ok((Acknowledgement::from_syndrome(syndrome).ok_or(Invalid::Syndrome(syndrome))?, msn))
    }

    /// The MSN of an AETH that comes with data, and so cannot be a NAK.
    fn positive_ack(&mut self) -> Result<u32, Invalid> {
        match self.ack()? {
            (Acknowledgement::Ack, msn) => Ok(msn),
            (nak, _) => Err(Invalid::Syndrome(nak.syndrome())),
        }
    }

    /// A word made of one byte and a 24-bit number.
    fn tagged(&mut self) -> Result<(u8, u32), Invalid> {
        let [byte, high, middle, low] = self.bytes()?;
        Ok((byte, u32::from_be_bytes([0, high, middle, low])))
    }

    fn word(&mut self) -> Result<u32, Invalid> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn long(&mut self) -> Result<u64, Invalid> {
        self.bytes().map(u64::from_be_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Invalid> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Invalid::Length)?;
        self.0 = rest;
        Ok(*bytes)
    }
}

/// The position of one of the six packets of a SEND or WRITE, and whether it has immediate data.
fn segment(index: u8) -> (Position, bool) {
    let position = match index {
        0 => Position::First,
        1 => Position::Middle,
        2 | 3 => Position::Last,
        _ => Position::Only,
    };
    (position, matches!(index, 3 | 5))
}

fn carries_data(operation: Operation) -> bool {
    use Operation::{Datagram, ReadResponse, Send, Write};
    matches!(operation, Send { .. } | Write { .. } | Datagram { .. } | ReadResponse { .. })
}
