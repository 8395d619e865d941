//! Between the queues and the wire: steering, loopback, and the vport's and port's counters.

use cxemu_counters::Counter;
use cxemu_ifc::{FlowTableType, Qpn};
use cxemu_net::{Packet, Time, Train, Transport};
use cxemu_steering::Verdict;

use crate::{DataPath, Outgoing, QueueKind};

/// Where a packet goes when it leaves its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Egress {
    /// Back into the function that sent it.
    pub loopback: bool,
    /// Out of the port.
    pub wire: bool,
}

/// Where a packet comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Wire,
    /// From this queue of the same function.
    Loopback(Qpn),
}

impl DataPath {
    /// Steers and counts a packet on its way out.
    #[inline]
    pub fn egress(&mut self, &Outgoing { ref packet, source }: &Outgoing<'_>) -> Egress {
        let table = match packet {
            Packet::Roce(_) => FlowTableType::RDMA_TX,
            Packet::Frame(_) => FlowTableType::NIC_TX,
        };
        if let Verdict::Drop = self.steering.steer(table, packet, source, &mut self.counters) {
            return Egress::default();
        }
        let frames = packet.frames();
        self.counters.vport_sent(frames);
        let to = packet.destination();
        let local = !to.is_group() && (to == self.mac || self.addresses.has_mac(to));
        let loopback = match packet {
            Packet::Roce(train) => {
                local || (to.is_group() && self.addresses.accepts(&train.header.route))
            }
            Packet::Frame(_) => (local || to.is_group()) && self.loops_frames_back(source, to),
        };
        if loopback {
            self.counters.vport_looped(frames);
        }
        let stays = local && loopback;
        Egress { loopback, wire: !stays && self.port.send(packet, &mut self.counters) }
    }

    /// Counts, steers and delivers a packet on its way in.
    #[inline]
    pub fn receive(&mut self, now: Time, packet: Packet<'_>, origin: Origin) {
        self.now = now;
        if origin == Origin::Wire && !self.port.receive(now, &packet, &mut self.counters) {
            return;
        }
        match packet {
            Packet::Frame(frame) => {
                self.counters.vport_received(packet.frames());
                self.receive_frame(frame, origin);
            }
            Packet::Roce(ref train) if self.addresses.accepts(&train.header.route) => {
                self.counters.vport_received(packet.frames());
                if train.header.corrupt {
                    return self.counters.add(Counter::RxIcrcEncapsulated, train.count.into());
                }
                let table = FlowTableType::RDMA_RX;
                match self.steering.steer(table, &packet, Qpn(0), &mut self.counters) {
                    Verdict::Drop => {}
                    Verdict::Forward { tirs, flow_tag } => {
                        self.receive_as_frames(&packet, origin, &tirs, flow_tag);
                    }
                    Verdict::Miss | Verdict::Allow => self.receive_roce(train, origin),
                }
            }
            Packet::Roce(_) => {}
        }
    }

    #[inline]
    fn receive_roce(&mut self, train: &Train<'_>, origin: Origin) {
        let route = &train.header.route;
        if route.is_marked() {
            self.counters.add(Counter::NpEcnMarkedRocePackets, train.count.into());
        }
        let group = route.destination;
        match train.header.destination {
            Qpn::MULTICAST if route.destination_mac.is_group() => {
                let mut place = 0;
                while let Some(&member) = self.addresses.members(group).get(place) {
                    self.deliver(member, train, origin);
                    place += 1;
                }
            }
            Qpn::GSI => {
                self.addresses.gsi.into_iter().for_each(|gsi| self.deliver(gsi, train, origin))
            }
            qpn => self.deliver(qpn, train, origin),
        }
    }

    #[inline]
    fn deliver(&mut self, qpn: Qpn, train: &Train<'_>, origin: Origin) {
        let taken = self.with_queue(qpn, |queue, path| match queue {
            QueueKind::Qp(qp) if qp.is_receiving() => {
                qp.receive(path, train, origin);
                true
            }
            _ => false,
        });
        if taken != Some(true) && train.header.transport == Transport::Cnp {
            self.counters.add(Counter::RpCnpIgnored, 1);
        }
    }
}
