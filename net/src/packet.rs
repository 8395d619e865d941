//! What travels between ports.

use crate::headers::vlan_tci;
use crate::{Operation, Payload, RoceHeader};

/// An Ethernet address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// The address of every station.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// The address that the device's interface gives as bits 47:32 and 31:0.
    pub fn from_halves(high: u16, low: u32) -> Self {
        let ([a, b], [c, d, e, f]) = (high.to_be_bytes(), low.to_be_bytes());
        Self([a, b, c, d, e, f])
    }

    /// Bits 47:32 and 31:0.
    pub fn halves(self) -> (u16, u32) {
        let [a, b, c, d, e, f] = self.0;
        (u16::from_be_bytes([a, b]), u32::from_be_bytes([c, d, e, f]))
    }

    /// Whether this is a multicast or the broadcast address.
    #[inline]
    pub fn is_group(self) -> bool {
        self.0[0] & 1 != 0
    }
}

/// The header fields in which packets of one opcode from one QP to another may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Particulars {
    pub operation: Operation,
    pub ack_request: bool,
    pub solicited: bool,
}

impl RoceHeader {
    /// Sets the fields that are this packet's own.
    #[inline(always)]
    pub fn set_particulars(&mut self, own: &Particulars) {
        (self.operation, self.ack_request, self.solicited) =
            (own.operation, own.ack_request, own.solicited);
    }
}

/// One RoCE packet, or a run of packets with one route, opcode and length, and with rising PSNs:
/// the middle of a long message, or many short messages.
///
/// A run is steered and counted in one go. Whatever must treat its packets differently splits it.
#[derive(Clone, Copy, Debug)]
pub struct Train<'a> {
    /// The headers of the first packet.
    pub header: RoceHeader,
    /// The number of packets, at least one. They share the payload equally.
    pub count: u32,
    pub payload: Payload<'a>,
    /// Those of each packet, or none if the packets differ only in PSN and data.
    pub particulars: &'a [Particulars],
}

impl<'a> Train<'a> {
    /// Packets that differ only in PSN and data.
    #[inline]
    pub fn new(header: RoceHeader, count: u32, payload: Payload<'a>) -> Self {
        Self { header, count, payload, particulars: &[] }
    }
}

impl Train<'_> {
    /// The payload bytes in each packet.
    #[inline]
    pub fn packet_payload(&self) -> usize {
        if self.count <= 1 { self.payload.len() } else { self.payload.len() / self.count as usize }
    }

    /// The first `count` packets (at least one), and the rest if there are more.
    #[inline]
    pub fn split(mut self, count: u32) -> (Self, Option<Self>) {
        let count = count.max(1);
        if count >= self.count {
            return (self, None);
        }
        let payload = self.payload.take(self.packet_payload() * count as usize);
        let particulars = self.particulars.split_off(..count as usize).unwrap_or_default();
        let head = Self { header: self.header, count, payload, particulars };
        if let Some(next) = self.particulars.first() {
            self.header.set_particulars(next);
        }
        self.header.psn = self.header.psn.plus(count);
        self.count -= count;
        (head, Some(self))
    }

    /// Visits the longest parts whose packets differ only in PSN and data.
    #[inline(always)]
    pub fn each_uniform_part(&self, mut visit: impl FnMut(&Self)) {
        let (count, len, mut later) = match self.particulars {
            [] => (self.count, self.payload.len(), [].iter()),
            [_, later @ ..] => (1, self.packet_payload(), later.iter()),
        };
        let (mut part, mut rest) = (Self::new(self.header, count, self.payload), self.payload);
        loop {
            part.payload = rest.take(len);
            visit(&part);
            let Some(own) = later.next() else { return };
            part.header.set_particulars(own);
            part.header.psn = part.header.psn.plus(1);
        }
    }

    /// Each packet alone.
    pub fn singles(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.split(1)), |(_, rest)| rest.map(|rest| rest.split(1)))
            .map(|(single, _)| single)
    }
}

/// Traffic on its way. It borrows from its sender, so whatever keeps it must copy it.
#[derive(Clone, Copy, Debug)]
pub enum Packet<'a> {
    Roce(Train<'a>),
    /// An Ethernet frame as bytes, without its FCS. Only a runt has fewer than 60.
    Frame(&'a [u8]),
}

impl Packet<'_> {
    /// The frame in `rewritten`, or this packet if that is empty.
    #[inline]
    pub fn or_rewritten<'a>(&'a self, rewritten: &'a [u8]) -> Packet<'a> {
        if rewritten.is_empty() { *self } else { Packet::Frame(rewritten) }
    }

    /// The number of frames.
    #[inline]
    pub fn count(&self) -> u32 {
        match self {
            Self::Roce(train) => train.count,
            Self::Frame(_) => 1,
        }
    }

    /// The bytes in each frame, without its FCS.
    #[inline]
    pub fn frame_len(&self) -> usize {
        match self {
            Self::Roce(train) => train.header.frame_len(train.packet_payload()),
            Self::Frame(bytes) => bytes.len(),
        }
    }

    /// The destination address.
    #[inline]
    pub fn destination(&self) -> Mac {
        match self {
            Self::Roce(train) => train.header.route.destination_mac,
            Self::Frame(bytes) => mac_at(bytes, 0),
        }
    }

    /// The source address.
    #[inline]
    pub fn source(&self) -> Mac {
        match self {
            Self::Roce(train) => train.header.route.source_mac,
            Self::Frame(bytes) => mac_at(bytes, 6),
        }
    }

    /// The priority, 0 to 7. That of a plain frame is in its VLAN tag.
    #[inline]
    pub fn priority(&self) -> u8 {
        match self {
            Self::Roce(train) => train.header.route.priority,
            Self::Frame(bytes) => vlan_tci(bytes).map_or(0, |tci| tci.to_be_bytes()[0] >> 5),
        }
    }
}

fn mac_at(frame: &[u8], offset: usize) -> Mac {
    Mac(frame.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default())
}
