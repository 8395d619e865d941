//! Unreliable datagrams, for UD QPs and the GSI QP.

use az::SaturatingAs;
use cxemu_counters::QCounter;
use cxemu_ifc::{AddressVector, CqeOpcode, Qpn, ServiceType};
use cxemu_net::{DEFAULT_P_KEY, Mac, Operation, Payload, Route, Train};

use super::Qp;
use crate::addresses::Destination;
use crate::{DataPath, Origin};

/// A Q_Key with this bit stands for the sending QP's own.
const OWN_Q_KEY: u32 = 1 << 31;

impl Qp {
    /// The outer headers of packets to an address vector, if its source GID exists.
    pub(super) fn route_of(&self, path: &DataPath, vector: &AddressVector) -> Option<Route> {
        path.addresses.route(Destination {
            port: self.port(),
            gid_index: vector.gid_index(),
            mac: Mac(vector.rmac()),
            address: vector.rgid().into(),
            dscp: vector.tclass() >> 2,
            hop_limit: vector.hop_limit(),
            flow_label: vector.flow_label(),
            source_port: vector.udp_sport(),
            priority: vector.eth_prio(),
        })
    }

    /// What a datagram to an address vector says of itself.
    pub(super) fn datagram(&self, vector: &AddressVector, immediate: Option<u32>) -> Operation {
        let context = &self.context;
        let q_key = if vector.q_key() & OWN_Q_KEY == 0 { vector.q_key() } else { context.q_key() };
        let source = match context.deth_sqpn() {
            _ if context.st() == ServiceType::GSI => Qpn::GSI,
            Qpn(0) => self.qpn,
            stated => stated,
        };
        Operation::Datagram { q_key, source, immediate }
    }

    pub(super) fn receive_datagram(
        &mut self,
        path: &mut DataPath,
        train: &Train<'_>,
        origin: Origin,
    ) {
        let (header, payload) = (&train.header, train.payload);
        let Operation::Datagram { q_key, source, immediate } = header.operation else { return };
        let own_multicast =
            header.destination == Qpn::MULTICAST && origin == Origin::Loopback(self.qpn);
        if own_multicast && self.context.block_lb_mc() {
            return;
        }
        if q_key != self.context.q_key() {
            return path.count_q_key_violation(self.port());
        }
        let Some(wqe) = self.take_receive(path, None) else {
            return self.count(path, QCounter::OutOfBuffer);
        };
        let grh = header.grh(payload.len());
        let placed = wqe.place(path, self.qpn, grh.len(), payload);
        if let Err(failure) =
            placed.and_then(|()| wqe.place(path, self.qpn, 0, Payload::Bytes(&grh)))
        {
            self.fail_receive(path, &wqe, failure);
            return self.enter_error(path, None);
        }
        let cqe = wqe
            .completion(self.qpn)
            .with_opcode(immediate.map_or(CqeOpcode::SEND, |_| CqeOpcode::SEND_IMMEDIATE))
            .with_immediate(immediate.unwrap_or(DEFAULT_P_KEY.into()))
            .with_byte_cnt((grh.len() + payload.len()).saturating_as::<u32>())
            .with_solicited(header.solicited)
            .with_source_qpn(source)
            .with_grh(1)
            .with_roce_l3_type(if header.route.is_ipv4() { 2 } else { 1 })
            .with_vlan_stripped(header.route.vlan_tci.is_some())
            .with_vlan_info(header.route.vlan_tci.unwrap_or(0));
        self.complete(path, wqe.owner.cqn, cqe);
    }
}
