//! Works out a card's counters from the packets on its link, by the specification's rules alone.

use std::collections::BTreeMap;

use cxemu_emu::{Direction, Observation};
use cxemu_net::{Acknowledgement, Operation, Packet, Psn, RoceHeader, Trailer};

/// Watches the link of a card that has one RC QP.
pub struct Observer {
    mtu: usize,
    /// The next request that the responder will execute.
    expected: Psn,
    /// Whether the responder has already refused the gap at `expected`.
    refused: bool,
    /// The receives that have been posted and not consumed.
    pub receives: u64,
    /// The PSN after the last request sent.
    next_sent: Psn,
    /// How often the requester went back to an earlier PSN.
    pub rewinds: u64,
    /// The CNPs that arrived.
    pub cnps: u64,
    pub counters: BTreeMap<&'static str, u64>,
}

impl Observer {
    pub fn new(mtu: usize, psn: u32) -> Self {
        let (psn, counters) = (Psn::new(psn), BTreeMap::new());
        Self {
            mtu,
            expected: psn,
            refused: false,
            receives: 0,
            next_sent: psn,
            rewinds: 0,
            cnps: 0,
            counters,
        }
    }

    pub fn see(&mut self, observation: &Observation) {
        let Packet::Roce(train) = observation.packet else { return };
        for packet in train.singles() {
            let (header, len) = (packet.header, Packet::Roce(packet).frame_len() as u64);
            if observation.direction == Direction::Tx {
                self.add("transmitted_ib_unicast.packets", 1);
                self.add("transmitted_ib_unicast.octets", len);
                self.sent(&header);
            } else {
                self.add("received_ib_unicast.packets", 1);
                self.add("received_ib_unicast.octets", len);
                self.add("np_ecn_marked_roce_packets", header.route.is_marked().into());
                self.received(&header);
            }
        }
    }

    fn add(&mut self, name: &'static str, amount: u64) {
        *self.counters.entry(name).or_default() += amount;
    }

    /// The PSNs that a request takes: a READ takes one for each response.
    fn span(&self, header: &RoceHeader) -> u32 {
        match header.operation {
            Operation::Read(remote) => remote.len.div_ceil(self.mtu as u32).max(1),
            _ => 1,
        }
    }

    fn sent(&mut self, header: &RoceHeader) {
        if header.operation == Operation::CongestionNotification {
            self.add("np_cnp_sent", 1);
        } else if !header.is_response() {
            self.rewinds += u64::from(header.psn.is_before(self.next_sent));
            self.next_sent = header.psn.plus(self.span(header));
        }
    }

    fn received(&mut self, header: &RoceHeader) {
        use Acknowledgement::{NotReady, SequenceError};
        match header.operation {
            Operation::Acknowledge { kind: NotReady(_), .. } => self.add("rnr_nak_retry_err", 1),
            Operation::Acknowledge { kind: SequenceError, .. } => self.add("packet_seq_err", 1),
            Operation::CongestionNotification => self.cnps += 1,
            _ if header.is_response() => {}
            _ if header.psn == self.expected => self.execute(header),
            _ if header.psn.is_before(self.expected) => self.add("duplicate_request", 1),
            _ => {
                self.add("out_of_sequence", u64::from(!self.refused));
                self.refused = true;
            }
        }
    }

    fn execute(&mut self, header: &RoceHeader) {
        let (consumes, counter) = match header.operation {
            Operation::Send { position, .. } => (position.starts(), None),
            Operation::Write { position, trailer, .. } => {
                (trailer != Trailer::None, position.starts().then_some("rx_write_requests"))
            }
            Operation::Read(_) => (false, Some("rx_read_requests")),
            _ => (false, Some("rx_atomic_requests")),
        };
        self.refused = consumes && self.receives == 0;
        if self.refused {
            return self.add("out_of_buffer", 1);
        }
        self.receives -= u64::from(consumes);
        self.expected = self.expected.plus(self.span(header));
        if let Some(counter) = counter {
            self.add(counter, 1);
        }
    }
}
