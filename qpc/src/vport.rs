//! Between the queues and the wire: steering, loopback, and the choice of a QP.

use cxemu_counters::Counter;
use cxemu_ifc::{FlowTableType, Qpn, VportNumber};
use cxemu_net::{Mac, Packet, Time, Train, Transport};
use cxemu_steering::{Source, Verdict, VportAddress};

use crate::{DataPath, Outgoing, Queue, QueueKind, RocePort};

/// Where a packet goes when it leaves its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Egress {
    /// Back into the function that sent it.
    pub loopback: bool,
    /// Out of the function: to its e-switch, or else to its port.
    pub wire: bool,
}

/// Where a packet comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Wire,
    /// From this queue of the same function.
    Loopback(Qpn),
    /// From a vport of an e-switch, which may be the uplink.
    Eswitch(Source),
}

impl DataPath {
    /// Steers a packet on its way out of `port`, and fills `rewritten` if that changes it.
    #[inline]
    pub fn egress(
        &mut self,
        &Outgoing { ref packet, source, .. }: &Outgoing<'_>,
        port: RocePort,
        rewritten: &mut Vec<u8>,
    ) -> Egress {
        let table = match packet {
            Packet::Roce(_) => FlowTableType::RDMA_TX,
            Packet::Frame(_) => FlowTableType::NIC_TX,
        };
        let from =
            Source { queue: source, vhca_port: port.number(), vport: self.vport, metadata: 0 };
        if let Verdict::Drop =
            self.steering.steer_and_rewrite(table, packet, from, &mut self.counters, rewritten)
        {
            return Egress::default();
        }
        let to = packet.or_rewritten(rewritten).destination();
        let local = !to.is_group() && self.has_mac(port, to);
        let loopback = match packet {
            Packet::Roce(train) => {
                local || (to.is_group() && self.addresses.accepts(port, &train.header.route))
            }
            Packet::Frame(_) => (local || to.is_group()) && self.loops_frames_back(source, to),
        };
        Egress { loopback, wire: !(local && loopback) }
    }

    /// Whether `mac` is the function's own address on `port`, or that of one of its GIDs there.
    #[inline]
    pub fn has_mac(&self, port: RocePort, mac: Mac) -> bool {
        mac == self.mac && port == RocePort::First || self.addresses.has_mac(port, mac)
    }

    /// What the receive tables know of a packet's origin.
    #[inline]
    pub(crate) fn source(&self, origin: Origin, port: RocePort) -> Source {
        let (vport, metadata) = match origin {
            Origin::Wire => (VportAddress { number: VportNumber::UPLINK, ..self.vport }, 0),
            Origin::Loopback(_) => (self.vport, 0),
            Origin::Eswitch(source) if self.takes_metadata => (source.vport, source.metadata),
            Origin::Eswitch(source) => (source.vport, 0),
        };
        Source { queue: Qpn(0), vhca_port: port.number(), vport, metadata }
    }

    /// Steers and delivers a packet that the function takes on `port`.
    #[inline]
    pub fn receive(&mut self, now: Time, packet: Packet<'_>, origin: Origin, port: RocePort) {
        self.now = now;
        let train = match &packet {
            Packet::Frame(_) => return self.receive_ethernet(now, &packet, origin),
            Packet::Roce(train) => train,
        };
        let from = self.source(origin, port);
        match self.steering.steer(FlowTableType::RDMA_RX, &packet, from, &mut self.counters) {
            Verdict::Drop | Verdict::Switch(_) => {}
            Verdict::Forward { tirs, flow_tag } => {
                self.receive_as_frames(&packet, origin, &tirs, flow_tag);
            }
            Verdict::Miss | Verdict::Allow => self.receive_roce(train, origin, port),
        }
    }

    #[inline]
    fn receive_roce(&mut self, train: &Train<'_>, origin: Origin, port: RocePort) {
        let route = &train.header.route;
        if route.is_marked() {
            self.count_on(port, Counter::NpEcnMarkedRocePackets, train.count.into());
        }
        let group = route.destination;
        match train.header.destination {
            Qpn::MULTICAST if route.destination_mac.is_group() => {
                let mut place = 0;
                while let Some(&member) = self.addresses.members(group).get(place) {
                    self.deliver(member, train, origin, port);
                    place += 1;
                }
            }
            Qpn::GSI => {
                let on_port = |gsi: &&Qpn| matches!(self.queues.get(**gsi), Some(Queue { kind: QueueKind::Qp(qp), .. }) if qp.port() == port);
                if let Some(&gsi) = self.addresses.gsi.iter().find(on_port) {
                    self.deliver(gsi, train, origin, port);
                }
            }
            qpn => self.deliver(qpn, train, origin, port),
        }
    }

    #[inline]
    fn deliver(&mut self, qpn: Qpn, train: &Train<'_>, origin: Origin, port: RocePort) {
        let taken = self.with_queue(qpn, |queue, path| match queue {
            QueueKind::Qp(qp) if qp.is_receiving() && qp.port() == port => {
                qp.receive(path, train, origin);
                true
            }
            QueueKind::Dct(dct) if dct.is_receiving_on(port) => {
                dct.receive(path, train, origin);
                train.header.transport != Transport::Cnp
            }
            _ => false,
        });
        if taken != Some(true) && train.header.transport == Transport::Cnp {
            self.count_on(port, Counter::RpCnpIgnored, 1);
        }
    }
}
