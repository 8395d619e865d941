//! How two ports work together: as one dual-port RoCE device, or in a LAG.

#![expect(
    clippy::indexing_slicing,
    reason = "functions and ports are numbered by the roster, never by the guest"
)]

use cxemu_ifc::{CmdHcaCap, FlowTableType};
use cxemu_net::Time;
use cxemu_qpc::{Affinity, Holds, Paused, RocePort};

use crate::{Card, CardSettings, Function, Place, Role};

/// The most ports of a card.
pub const MAX_PORTS: u8 = 2;
/// The function that has the QPs of a dual-port device or of a LAG.
pub(crate) const MASTER: u8 = 0;
/// The function that lends it its port.
pub(crate) const SLAVE: u8 = 1;
/// The one condition for affiliation: that both functions are on the same card.
pub(crate) const SAME_CARD: u8 = 1;

/// For each port of a card, when its link has carried what it was given.
pub type LinksReady = [Time; MAX_PORTS as usize];

/// The ports of a card, and what RDMA devices they make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ports {
    One,
    /// Two ports of one device.
    Dual,
    /// Two devices, which a LAG can join.
    Independent,
}

impl Ports {
    /// How many there are, each with a physical function.
    pub fn count(self) -> u8 {
        if self == Self::One { 1 } else { MAX_PORTS }
    }
}

impl CardSettings {
    /// Whether the function at this place has two RoCE ports.
    pub(crate) fn is_dual_master(&self, place: Place) -> bool {
        self.ports == Ports::Dual && place == Place::physical(MASTER)
    }
}

impl Function {
    /// Whether the function can lend its port to a dual-port device.
    pub(crate) fn is_dual_slave(&self) -> bool {
        self.settings.ports == Ports::Dual && self.place == Place::physical(SLAVE)
    }

    /// Adds what a card with two ports advertises.
    pub(crate) fn with_port_capabilities(&self, general: CmdHcaCap) -> CmdHcaCap {
        let numbered = general.with_native_port_num(self.port() + 1);
        let with_affinity = |caps: CmdHcaCap| {
            caps.with_num_lag_ports(MAX_PORTS)
                .with_lag_tx_port_affinity(true)
                .with_init2_lag_tx_port_affinity(true)
        };
        match (self.settings.ports, self.place.role) {
            (Ports::Dual, Role::Physical) if self.port() == MASTER => {
                numbered.with_num_vhca_ports(MAX_PORTS)
            }
            (Ports::Dual, Role::Physical) => numbered.with_affiliate_nic_vport_criteria(SAME_CARD),
            (Ports::Independent, Role::Physical) => with_affinity(numbered)
                .with_vport_group_manager(true)
                .with_lag_master(true)
                .with_lag_native_fdb_selection(self.has_peer_eswitch()),
            (Ports::Independent, _) => with_affinity(general),
            _ => general,
        }
    }

    /// Whether the function manages an e-switch that can forward to the other port's.
    pub(crate) fn has_peer_eswitch(&self) -> bool {
        self.settings.ports == Ports::Independent && self.managed().is_some()
    }
}

impl Card {
    /// The port by which a function's queues of this affinity send.
    #[inline]
    pub(crate) fn port_for(&self, index: u8, affinity: Affinity) -> u8 {
        let function = &self.functions[usize::from(index)];
        // Without an FDB, nothing that arrives at one port finds a VF of the other.
        let has_fdb =
            || self.functions[usize::from(MASTER)].path.steering.root(FlowTableType::FDB).is_some();
        let lag = self.lag().filter(|_| function.place.role == Role::Physical || has_fdb());
        match (affinity, lag) {
            (Affinity::First, Some(lag)) => lag.remap[0],
            (Affinity::Second, Some(lag)) => lag.remap[1],
            (Affinity::Second, None) if function.path.second_port.is_some() => SLAVE,
            _ => function.port(),
        }
    }

    /// The function whose QPs take the RoCE packets that reach a function, and on which port.
    #[inline]
    pub(crate) fn roce_owner(&self, index: u8) -> (u8, RocePort) {
        let function = &self.functions[usize::from(index)];
        match index == SLAVE && function.path.addresses.enabled {
            true if function.session.affiliated => (MASTER, RocePort::Second),
            true if self.lag().is_some_and(|lag| lag.joins_vports) => (MASTER, RocePort::First),
            _ => (index, RocePort::First),
        }
    }

    /// When a function first has a link to send on, and what is held back at that time.
    #[inline]
    pub(crate) fn holds(&self, index: u8, now: Time, ready: LinksReady) -> (Time, Holds) {
        let ports = Affinity::ALL.map(|affinity| usize::from(self.port_for(index, affinity)));
        let earliest = ports.iter().fold(Time::NEVER, |time, &port| time.min(ready[port]));
        let mut until = Time::NEVER;
        let paused = ports.map(|port| {
            let mac = &self.functions[port].path.port;
            // A busy link stops its own queues only.
            let (paused, end) = match ready[port] > now.max(earliest) {
                true => (u8::MAX, ready[port]),
                false => (mac.paused(now), mac.resume_at(now)),
            };
            until = until.min(end);
            paused
        });
        (earliest, Holds { paused: Paused(paused), until })
    }

    /// Gives the slave what the master's QPs have counted on its port.
    #[inline]
    pub(crate) fn settle_second_port(&mut self) {
        if let [master, slave, ..] = &mut self.functions[..]
            && let Some(second) = &mut master.path.second_port
        {
            let path = &mut slave.path;
            second.events.drain(..).for_each(|(event, count)| path.counters.add(event, count));
            let violations = std::mem::take(&mut second.q_key_violations);
            path.q_key_violations = path.q_key_violations.saturating_add(violations);
        }
    }

    /// Has the master's QPs on the slave's port follow the slave's congestion parameters.
    pub(crate) fn share_congestion_parameters(&mut self) {
        if let [master, slave, ..] = &mut self.functions[..]
            && let Some(second) = &mut master.path.second_port
        {
            second.congestion = slave.path.congestion.clone();
        }
    }
}
