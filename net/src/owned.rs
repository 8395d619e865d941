//! Packets that outlive their sender's turn.

use cxemu_pcie::DmaError;

use crate::checksum::fill_l3_checksum;
use crate::headers::{Headers, L3, byte, put};
use crate::{Packet, Particulars, Payload, RoceHeader, Train, ecn};

/// A [`Packet`] that was copied to be kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnedPacket {
    /// The header and packet count of a train.
    train: Option<(RoceHeader, u32)>,
    particulars: Vec<Particulars>,
    /// The train's payload, or the whole frame.
    bytes: Vec<u8>,
}

impl OwnedPacket {
    /// Copies `packet`, which fails if its payload is not in the sender's memory.
    pub fn new(packet: &Packet) -> Result<Self, DmaError> {
        Self::default().reuse_for(packet)
    }

    /// Like [`Self::new`], with this packet's buffer.
    pub fn reuse_for(self, packet: &Packet) -> Result<Self, DmaError> {
        let (train, particulars, payload) = match *packet {
            Packet::Roce(train) => {
                (Some((train.header, train.count)), train.particulars, train.payload)
            }
            Packet::Frame(frame) => (None, &[][..], Payload::Bytes(frame)),
        };
        let mut copy = Self { train, ..self };
        particulars.clone_into(&mut copy.particulars);
        copy.bytes.clear();
        payload.append_to(&mut copy.bytes)?;
        Ok(copy)
    }

    /// The packet, to be sent or received.
    #[inline]
    pub fn packet(&self) -> Packet<'_> {
        match self.train {
            Some((header, count)) => Packet::Roce(Train {
                header,
                count,
                payload: Payload::Bytes(&self.bytes),
                particulars: &self.particulars,
            }),
            None => Packet::Frame(&self.bytes),
        }
    }

    /// Sets the congestion mark of an ECN-capable packet, and says whether it was one.
    pub fn mark_congestion(&mut self) -> bool {
        let Some((header, _)) = &mut self.train else {
            return mark_frame(&mut self.bytes);
        };
        let capable = header.route.traffic_class & ecn::MARKED != 0;
        if capable {
            header.route.traffic_class |= ecn::MARKED;
        }
        capable
    }
}

/// Sets the congestion mark of an ECN-capable IP packet, and says whether it was one.
fn mark_frame(frame: &mut [u8]) -> bool {
    let Some(headers) = Headers::locate(frame) else { return false };
    let bits = if headers.l3 == L3::Ipv4 { ecn::MARKED } else { ecn::MARKED << 4 };
    let class = byte(frame, headers.ip + 1);
    let capable = class & bits != 0;
    if capable {
        put(frame, headers.ip + 1, &[class | bits]);
        fill_l3_checksum(frame, &headers);
    }
    capable
}
