//! A packet's way from one vport to others: its ingress ACL, the FDB, and their egress ACLs.

#![expect(
    clippy::indexing_slicing,
    reason = "a rule can name only the e-switches and vports of the roster"
)]

use az::SaturatingAs;
use cxemu_ifc::{FlowTableType, Qpn, VportNumber};
use cxemu_net::{Packet, Time};
use cxemu_qpc::{DataPath, Origin};
use cxemu_steering::{Source, Verdict, VportAddress};

use crate::ports::MASTER;
use crate::{Card, Place, Role};

/// The functions to which an e-switch gives a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Crossing {
    /// A bit for each index.
    functions: u128,
    source: Source,
}

impl Crossing {
    /// Whether no function gets the packet.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.functions == 0
    }

    /// The index of each function.
    #[inline]
    pub fn functions(&self) -> impl Iterator<Item = u8> + use<> {
        let mut rest = self.functions;
        std::iter::from_fn(move || {
            let lowest = rest.trailing_zeros().saturating_as::<u8>();
            rest &= rest.checked_sub(1)?;
            Some(lowest)
        })
    }

    /// Where the packet comes from, as those functions see it.
    #[inline]
    pub fn origin(&self) -> Origin {
        Origin::Eswitch(self.source)
    }
}

/// Where a packet goes, as far as it has been decided.
#[derive(Default)]
pub(crate) struct Ways {
    pub crossing: Crossing,
    /// The port whose uplink gets it.
    pub uplink: Option<u8>,
}

impl Card {
    /// The data path of an e-switch's manager, which holds its tables.
    #[inline]
    fn manager(&mut self, vport: VportAddress) -> &mut DataPath {
        &mut self.functions[usize::from(vport.eswitch)].path
    }

    /// Switches a packet that a function's queue sent.
    pub(crate) fn switch_sent(&mut self, from: u8, queue: Qpn, packet: &Packet) -> Ways {
        let function = self.function(from);
        if !function.reaches_eswitch() {
            return Ways::default();
        }
        let vport = function.path.vport;
        self.switch(Source { vport, ..queue.into() }, packet)
    }

    /// Switches and delivers a packet that a port has taken. None goes back out.
    pub(crate) fn switch_received(&mut self, now: Time, port: u8, packet: Packet) {
        let vport = VportAddress { number: VportNumber::UPLINK, ..self.function(port).path.vport };
        let Ways { crossing, .. } = self.switch(Source { vport, ..Qpn(0).into() }, &packet);
        for index in crossing.functions() {
            self.enter(now, index, packet, crossing.origin());
        }
    }

    fn switch(&mut self, mut source: Source, packet: &Packet) -> Ways {
        let mut ways = Ways::default();
        let DataPath { steering, counters, .. } = self.manager(source.vport);
        let (acl, number) = (FlowTableType::INGRESS_ACL, source.vport.number);
        if steering.filter(acl, number, packet, &mut source, counters) == Verdict::Drop {
            return ways;
        }
        ways.crossing.source = source;
        let own = source.vport.eswitch.saturating_as::<u8>();
        let owner = if self.function(own).session.eswitch.shares_fdb { MASTER } else { own };
        let DataPath { steering, counters, .. } = &mut self.function(owner).path;
        match steering.steer(FlowTableType::FDB, packet, source, counters) {
            Verdict::Drop => {}
            Verdict::Switch(vports) => {
                vports.into_iter().for_each(|vport| self.leave_by(vport, packet, &mut ways));
            }
            _ => self.switch_by_address(packet, &mut ways),
        }
        ways
    }

    /// What the firmware does with a packet that no FDB decides on. Unicast goes to the functions
    /// that have its address, or else between the uplink and the manager; the rest goes to all.
    fn switch_by_address(&mut self, packet: &Packet, ways: &mut Ways) {
        let (from, to) = (ways.crossing.source.vport, packet.destination());
        let mut claimed = false;
        for index in 0..self.functions.len() {
            let (function, vport) = (&self.functions[index], self.functions[index].path.vport);
            let is_neighbour = vport.eswitch == from.eswitch && vport != from;
            if is_neighbour && function.is_running() && (to.is_group() || function.has_address(to))
            {
                claimed = !to.is_group();
                self.leave_by(vport, packet, ways);
            }
        }
        if from.number != VportNumber::UPLINK && !claimed {
            self.leave_by(VportAddress { number: VportNumber::UPLINK, ..from }, packet, ways);
        } else if !claimed && !to.is_group() {
            let manager = self.manager(from).vport;
            self.leave_by(manager, packet, ways);
        }
    }

    /// Takes a packet through a vport's egress ACL, which may divert it once.
    fn leave_by(&mut self, vport: VportAddress, packet: &Packet, ways: &mut Ways) {
        let DataPath { steering, counters, .. } = self.manager(vport);
        let source = &mut ways.crossing.source;
        match steering.filter(FlowTableType::EGRESS_ACL, vport.number, packet, source, counters) {
            Verdict::Drop => {}
            Verdict::Switch(others) => others.into_iter().for_each(|other| self.admit(other, ways)),
            _ => self.admit(vport, ways),
        }
    }

    fn admit(&self, vport: VportAddress, ways: &mut Ways) {
        let port = vport.eswitch.saturating_as::<u8>();
        if vport.number == VportNumber::UPLINK {
            return ways.uplink = Some(port);
        }
        let role = self.roster.eswitch.and_then(|eswitch| eswitch.role_at(vport.number));
        if let Some(index) = role.and_then(|role| self.roster.index(Place { port, role }))
            && self.functions[usize::from(index)].reaches_eswitch()
        {
            ways.crossing.functions |= 1 << index;
        }
    }
}

impl crate::Function {
    /// Whether its vport has a link. A manager's always has.
    #[inline]
    fn reaches_eswitch(&self) -> bool {
        self.place.role == Role::Physical || self.cable
    }
}
