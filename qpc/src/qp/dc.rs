//! The DC transport: an initiator has one RC connection at a time, with whichever target its WQEs
//! name, and a target has a responder for each initiator that connects.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv6Addr;

use cxemu_counters::SetRef;
use cxemu_ifc::{AddressVector, Ads, Dctc, Eqe, EventType, QpState, Qpc, Qpn, ServiceType};
use cxemu_net::{Acknowledgement, Operation, RoceHeader, Route, Time, Train, Transport, ecn};

use super::Qp;
use super::requester::Requester;
use super::work::{Work, Wqe};
use crate::{Burst, DataPath, Origin, ReceiveQueue, RocePort, limits};

const DRAINED: u8 = 2;

impl Requester {
    /// Puts a connection before the WQE just fetched, unless it follows one to the same target.
    pub(super) fn connect_first(&mut self, path: &mut DataPath, target: AddressVector) {
        let follows = self.wqes.iter().rev().skip(1).any(|earlier| earlier.packets > 0);
        if self.dc_target.as_deref() == Some(&target) && follows {
            return;
        }
        let Some(mut wqe) = self.wqes.pop_back() else { return };
        **self.dc_target.get_or_insert_default() = target;
        path.dc_connections = path.dc_connections.wrapping_add(1);
        let control = wqe.control.with_signalled(false).with_solicited(false);
        let work = Work::Connect(target, path.dc_connections);
        self.wqes.push_back(Wqe { control, work, psn: wqe.psn, packets: 1, ..Wqe::EMPTY });
        wqe.psn = wqe.psn.plus(1);
        self.unassigned = wqe.end();
        self.wqes.push_back(wqe);
    }
}

/// An initiator's GID and QP.
type Initiator = (Ipv6Addr, Qpn);

#[derive(Debug)]
struct Connection {
    serial: u32,
    /// Its key in `Dct::ages`.
    age: u64,
    responder: Box<Qp>,
}

/// A DC target.
#[derive(Debug)]
pub struct Dct {
    dctn: Qpn,
    pub context: Dctc,
    counter_set: SetRef,
    port: RocePort,
    connections: BTreeMap<Initiator, Connection>,
    /// The initiators, in the order in which they connected.
    ages: BTreeMap<u64, Initiator>,
    /// Those that are owed responses, in the order of their turns.
    owed: VecDeque<Initiator>,
}

impl Dct {
    /// A target with no connections.
    pub fn new(dctn: Qpn, context: Dctc, counter_set: SetRef, port: RocePort) -> Self {
        let (connections, ages, owed) = Default::default();
        Self { dctn, context: context.with_state(0), counter_set, port, connections, ages, owed }
    }

    /// Ends every connection, takes no more, and tells the driver.
    pub fn drain(&mut self, path: &mut DataPath) {
        while let Some(&oldest) = self.ages.values().next() {
            self.disconnect(path, oldest);
        }
        self.context.set_state(DRAINED);
        let event = Eqe::default().with_event_type(EventType::DCT_DRAINED).with_queue(self.dctn.0);
        path.events.announce(&path.memory, event);
    }

    /// Takes the driver's answer to a page fault, which does not say whose it was.
    pub fn resume(&mut self, fault_type: u8, refused: bool) {
        self.connections.values_mut().for_each(|each| each.responder.resume(fault_type, refused));
    }

    pub(crate) fn is_receiving_on(&self, port: RocePort) -> bool {
        self.context.state() != DRAINED && self.port == port
    }

    pub(crate) fn receive(&mut self, path: &mut DataPath, train: &Train<'_>, origin: Origin) {
        let header = &train.header;
        let initiator = (header.route.source, header.initiator);
        if header.transport != Transport::Dc || header.is_response() {
            return;
        }
        if let Operation::Connect { key, serial } = header.operation
            && self.connections.get(&initiator).is_none_or(|known| known.serial != serial)
        {
            let mut responder = self.responder_for(header);
            if key != self.context.dc_access_key() {
                let violations = self.context.dc_access_key_violation_count().wrapping_add(1);
                self.context.set_dc_access_key_violation_count(violations);
                return responder.acknowledge(path, Acknowledgement::AccessError, header.psn);
            }
            self.connect(path, initiator, serial, responder);
        }
        let Some(Connection { responder, .. }) = self.connections.get_mut(&initiator) else {
            return;
        };
        responder.receive(path, train, origin);
        if responder.responder.owes_responses() && !self.owed.contains(&initiator) {
            self.owed.push_back(initiator);
        }
    }

    fn responder_for(&self, connect: &RoceHeader) -> Qp {
        let (target, inward) = (&self.context, connect.route);
        let context = Qpc::default()
            .with_st(ServiceType::DCT)
            .with_pd(target.pd())
            .with_cqn_rcv(target.cqn())
            .with_user_index(target.user_index())
            .with_mtu(target.mtu())
            .with_rre(target.rre())
            .with_rwe(target.rwe())
            .with_rae(target.rae())
            .with_log_rra_max(limits::LOG_READS)
            .with_min_rnr_nak(target.min_rnr_nak())
            .with_lag_tx_port_affinity(target.port())
            .with_primary_address_path(Ads::default().with_vhca_port_num(self.port.number()))
            .with_remote_qpn(connect.initiator);
        let mut qp = Qp::new(self.dctn, context, None, ReceiveQueue::Shared(target.srqn_xrqn()));
        let traffic_class = inward.traffic_class & !ecn::MARKED | ecn::CAPABLE;
        qp.route =
            Some(Route { traffic_class, hop_limit: target.hop_limit(), ..inward.reversed() });
        qp.context.set_state(QpState::RTR);
        (qp.counter_set, qp.responder.expected) = (self.counter_set, connect.psn);
        qp
    }

    fn connect(&mut self, path: &mut DataPath, initiator: Initiator, serial: u32, responder: Qp) {
        self.disconnect(path, initiator);
        if let Some(&oldest) = self.ages.values().next()
            && self.ages.len() >= limits::DC_CONNECTIONS
        {
            self.disconnect(path, oldest);
        }
        let age = self.ages.keys().next_back().map_or(0, |newest| newest + 1);
        self.ages.insert(age, initiator);
        self.connections.insert(initiator, Connection { serial, age, responder: responder.into() });
    }

    fn disconnect(&mut self, path: &mut DataPath, initiator: Initiator) {
        if let Some(mut connection) = self.connections.remove(&initiator) {
            // This flushes the WQE of a message that was cut short.
            connection.responder.stop(path);
            self.ages.remove(&connection.age);
            self.owed.retain(|other| *other != initiator);
        }
    }

    pub(crate) fn next_turn(&self) -> Time {
        let mut owed = self.owed.iter().filter_map(|initiator| self.connections.get(initiator));
        if owed.any(|each| each.responder.responder.can_respond()) { Time(0) } else { Time::NEVER }
    }

    pub(crate) fn take_turn(&mut self, path: &mut DataPath, burst: &mut Burst) {
        for _ in 0..self.owed.len() {
            let Some(initiator) = self.owed.pop_front_if(|_| burst.room() > 0) else { return };
            let Some(Connection { responder, .. }) = self.connections.get_mut(&initiator) else {
                continue;
            };
            burst.change_sender(responder.affinity(path));
            responder.send_responses(path, burst);
            if responder.responder.owes_responses() {
                self.owed.push_back(initiator);
            }
        }
    }
}
