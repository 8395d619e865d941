//! The headers of a RoCE v2 packet, as values.

use std::net::Ipv6Addr;

use cxemu_ifc::{MemoryKey, Qpn, Srqn};
use etherparse::UdpHeader;

use crate::Mac;
use crate::headers::{ETHERNET_LEN, IPV4_LEN, IPV6_LEN, TAG_LEN};
use crate::wire::{BTH_LEN, ICRC_LEN};

/// The UDP port of RoCE v2.
pub const ROCE_PORT: u16 = 4791;

/// The only partition of a RoCE port.
pub const DEFAULT_P_KEY: u16 = 0xffff;

/// A 24-bit packet sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

impl Psn {
    const MASK: u32 = 0xff_ffff;

    /// The PSN in the low 24 bits of `number`.
    #[inline]
    pub const fn new(number: u32) -> Self {
        Self(number & Self::MASK)
    }

    /// The PSN as a number.
    #[inline]
    pub fn number(self) -> u32 {
        self.0
    }

    /// The PSN `packets` later.
    #[inline]
    #[must_use]
    pub fn plus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    /// The PSN before this one.
    #[inline]
    #[must_use]
    pub fn previous(self) -> Self {
        self.plus(Self::MASK)
    }

    /// How many packets this PSN lies after `earlier`, going forwards round the circle.
    #[inline]
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & Self::MASK
    }

    /// Whether this PSN lies in the half of the circle that precedes `other`.
    #[inline]
    pub fn is_before(self, other: Self) -> bool {
        self.since(other) > Self::MASK / 2
    }
}

/// The service that a packet belongs to: the top three bits of its opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Transport {
    Rc = 0x00,
    Uc = 0x20,
    Ud = 0x60,
    Cnp = 0x80,
    Xrc = 0xa0,
    /// The vendor publishes no format for DC, so its opcodes and headers are our own.
    Dc = 0xc0,
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    Middle,
    Last,
    Only,
}

impl Position {
    /// The position of a packet that does or does not start and end its message.
    #[inline]
    pub fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, true) => Self::Only,
            (true, false) => Self::First,
            (false, true) => Self::Last,
            (false, false) => Self::Middle,
        }
    }

    /// Whether the packet starts its message.
    #[inline]
    pub fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Whether the packet ends its message.
    #[inline]
    pub fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// Remote memory, as the RETH names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: MemoryKey,
    pub len: u32,
}

/// What the last packet of a SEND or WRITE carries besides data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trailer {
    None,
    Immediate(u32),
    Invalidate(MemoryKey),
}

/// An atomic operation on eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd(u64),
}

/// What an AETH says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledgement {
    Ack,
    /// No receive WQE; holds the code of the time to wait.
    NotReady(u8),
    SequenceError,
    InvalidRequest,
    AccessError,
    OperationalError,
}

/// What a packet asks or answers, with the extended headers that this takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send {
        position: Position,
        trailer: Trailer,
    },
    /// `remote` is on the wire only in a packet that starts its message.
    Write {
        position: Position,
        remote: Remote,
        trailer: Trailer,
    },
    Read(Remote),
    Atomic {
        remote: Remote,
        atomic: Atomic,
    },
    Datagram {
        q_key: u32,
        source: Qpn,
        immediate: Option<u32>,
    },
    /// `msn` is not on the wire in a middle packet.
    ReadResponse {
        position: Position,
        msn: u32,
    },
    Acknowledge {
        kind: Acknowledgement,
        msn: u32,
    },
    AtomicAcknowledge {
        original: u64,
        msn: u32,
    },
    CongestionNotification,
    /// Opens a DC connection, in the place of any with another `serial` from the same QP.
    Connect {
        key: u64,
        serial: u32,
    },
}

impl Operation {
    /// The low five bits of the BTH opcode.
    #[inline(always)]
    pub fn code(&self) -> u8 {
        use {Position::*, Trailer as T};
        let segmented = |position, trailer| match (position, trailer) {
            (First, _) => 0,
            (Middle, _) => 1,
            (Last, T::None) => 2,
            (Last, _) => 3,
            (Only, T::None) => 4,
            (Only, _) => 5,
        };
        match *self {
            Self::Send { position: Last, trailer: T::Invalidate(_) } => 0x16,
            Self::Send { position: Only, trailer: T::Invalidate(_) } => 0x17,
            Self::Send { position, trailer } => segmented(position, trailer),
            Self::Write { position, trailer, .. } => 0x06 + segmented(position, trailer),
            Self::Datagram { immediate, .. } => 0x04 + u8::from(immediate.is_some()),
            Self::Read(_) => 0x0c,
            Self::ReadResponse { position, .. } => 0x0d + position as u8,
            Self::Acknowledge { .. } => 0x11,
            Self::AtomicAcknowledge { .. } => 0x12,
            Self::Atomic { atomic: Atomic::CompareSwap { .. }, .. } => 0x13,
            Self::Atomic { atomic: Atomic::FetchAdd(_), .. } => 0x14,
            Self::CongestionNotification => 0x01,
            Self::Connect { .. } => 0x18,
        }
    }

    /// Whether this is a plain ACK, which any later response makes needless.
    #[inline]
    pub fn is_ack(&self) -> bool {
        matches!(self, Self::Acknowledge { kind: Acknowledgement::Ack, .. })
    }
}

/// The two ECN bits of an IP header.
pub mod ecn {
    /// The sender reacts to congestion marks.
    pub const CAPABLE: u8 = 0b10;
    /// The packet met congestion.
    pub const MARKED: u8 = 0b11;
}

/// The Ethernet, IP and UDP headers. An IPv4 address is held as its mapped GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub destination_mac: Mac,
    pub source_mac: Mac,
    /// The tag's priority and VLAN id.
    pub vlan_tci: Option<u16>,
    pub source: Ipv6Addr,
    pub destination: Ipv6Addr,
    /// The DSCP in the top six bits and the ECN field in the low two.
    pub traffic_class: u8,
    pub hop_limit: u8,
    pub flow_label: u32,
    pub source_port: u16,
    /// The priority on which the packet travels, 0 to 7.
    pub priority: u8,
}

impl Route {
    /// Whether the IP header is version 4.
    #[inline]
    pub fn is_ipv4(&self) -> bool {
        self.source.to_ipv4_mapped().is_some()
    }

    /// The way back.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self {
            destination_mac: self.source_mac,
            source_mac: self.destination_mac,
            source: self.destination,
            destination: self.source,
            ..self
        }
    }

    /// Whether a switch has marked the packet as having met congestion.
    #[inline]
    pub fn is_marked(&self) -> bool {
        self.traffic_class & ecn::MARKED == ecn::MARKED
    }
}

/// Every header of a RoCE v2 packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoceHeader {
    pub route: Route,
    pub transport: Transport,
    pub operation: Operation,
    pub destination: Qpn,
    pub psn: Psn,
    pub ack_request: bool,
    pub solicited: bool,
    /// The SRQ that an XRC request names.
    pub xrc_srq: Srqn,
    /// The QP that sent a DC request.
    pub initiator: Qpn,
    /// Whether the packet was changed on its way, so that its ICRC no longer fits.
    pub corrupt: bool,
}

impl RoceHeader {
    /// The BTH opcode.
    #[inline]
    pub fn opcode(&self) -> u8 {
        self.transport as u8 | self.operation.code()
    }

    /// Whether the packet goes from a responder to a requester.
    #[inline]
    pub fn is_response(&self) -> bool {
        use Operation::*;
        matches!(
            self.operation,
            ReadResponse { .. } | Acknowledge { .. } | AtomicAcknowledge { .. }
        )
    }

    /// What the word after the BTH holds in a request of XRC or DC.
    #[inline]
    pub(crate) fn named_queue(&self) -> Option<u32> {
        match self.transport {
            Transport::Xrc if !self.is_response() => Some(self.xrc_srq.0),
            Transport::Dc if !self.is_response() => Some(self.initiator.0),
            _ => None,
        }
    }

    /// The bytes of the UDP payload of a packet with `payload` bytes: BTH to ICRC.
    #[inline]
    pub fn transport_len(&self, payload: usize) -> usize {
        let word_if = |present: bool| 4 * usize::from(present);
        let extended = match self.operation {
            Operation::Send { trailer, .. } => word_if(trailer != Trailer::None),
            Operation::Write { position, trailer, .. } => {
                4 * word_if(position.starts()) + word_if(trailer != Trailer::None)
            }
            Operation::Read(_) | Operation::CongestionNotification => 16,
            Operation::Atomic { .. } => 28,
            Operation::Datagram { immediate, .. } => 8 + word_if(immediate.is_some()),
            Operation::ReadResponse { position, .. } => word_if(position != Position::Middle),
            Operation::Acknowledge { .. } => 4,
            Operation::AtomicAcknowledge { .. } | Operation::Connect { .. } => 12,
        };
        BTH_LEN
            + ICRC_LEN
            + word_if(self.named_queue().is_some())
            + extended
            + payload.next_multiple_of(4)
    }

    /// The bytes of the whole frame, without its FCS.
    #[inline]
    pub fn frame_len(&self, payload: usize) -> usize {
        let ethernet = ETHERNET_LEN + self.route.vlan_tci.map_or(0, |_| TAG_LEN);
        let ip = if self.route.is_ipv4() { IPV4_LEN } else { IPV6_LEN };
        ethernet + ip + UdpHeader::LEN + self.transport_len(payload)
    }
}
