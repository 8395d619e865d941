//! A card: its functions, and the ways of packets between them and its ports.

#![expect(
    clippy::indexing_slicing,
    reason = "functions and ports are numbered by the roster, never by the guest"
)]

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use cxemu_counters::{Counter, Frames};
use cxemu_net::{Packet, PauseSettings, Time};
use cxemu_pcie::Space;
use cxemu_qpc::{Affinity, Burst, Egress, Origin, Outgoing, RocePort};

use crate::eswitch::Ways;
use crate::ports::{MASTER, SLAVE};
use crate::{Crossing, EswitchSettings, Function, LinksReady, Place, Ports, Roster, Timeouts};

/// What can differ between cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardSettings {
    /// The card's place among those on its switch, from which its addresses come.
    pub index: u8,
    pub ports: Ports,
    /// How many Q counter sets each port has.
    pub q_counter_sets: usize,
    pub line_rate_mbps: u32,
    /// What the port starts with, as if it had learnt it from the switch by DCBX.
    pub pause: PauseSettings,
    pub eswitch: Option<EswitchSettings>,
    pub timeouts: Timeouts,
}

impl CardSettings {
    pub(crate) fn roster(&self) -> Roster {
        Roster { ports: self.ports.count(), eswitch: self.eswitch }
    }
}

/// Where a packet goes when it leaves its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The function whose fault site it passes: its own, or one whose port that uses.
    pub function: u8,
    /// Whether it goes back in there.
    pub loopback: bool,
    /// The port by which it leaves, from 0.
    pub port: Option<u8>,
    /// The functions that get it through an e-switch.
    pub crossing: Crossing,
}

/// A ConnectX-6 Dx.
pub struct Card {
    /// Fixed at power-on. First the physical functions in the order of their ports, then any
    /// other PCI functions, then any that the bus does not show.
    pub functions: Vec<Function>,
    pub roster: Roster,
    /// The functions that no driver can use, from when their manager first names them.
    pub(crate) dormant: BTreeMap<Place, Function>,
}

impl Card {
    /// A card that has just been powered on, with its cables plugged in.
    pub fn new(settings: &CardSettings) -> Self {
        let roster = settings.roster();
        let functions = roster.places().map(|place| Function::new(*settings, place)).collect();
        Self { functions, roster, dormant: BTreeMap::new() }
    }

    /// A function. Panics if the card has none with this index.
    #[inline]
    pub fn function(&mut self, index: u8) -> &mut Function {
        &mut self.functions[usize::from(index)]
    }

    /// A function, for running its commands.
    #[inline]
    pub fn caller(&mut self, index: u8) -> Caller<'_> {
        Caller { card: self, index }
    }

    /// Reads a PCI function's registers.
    pub fn read(&mut self, now: Time, index: u8, space: Space, offset: u64, data: &mut [u8]) {
        match space {
            Space::Config => self.function(index).config_read(offset, data),
            Space::Bar0 => self.function(index).bar_read(now, offset, data),
            Space::Bar2 => self.bar2_read(now, index, offset, data),
        }
    }

    /// Writes a PCI function's registers.
    pub fn write(&mut self, now: Time, index: u8, space: Space, offset: u64, data: &[u8]) {
        match space {
            Space::Config => self.function(index).config_write(offset, data),
            Space::Bar0 => self.function(index).bar_write(now, offset, data),
            Space::Bar2 => self.bar2_write(now, index, offset, data),
        }
    }

    /// When a function next has something to do, and a link that is free for it.
    #[inline]
    pub fn turn_at(&self, now: Time, index: u8, ready: LinksReady) -> Time {
        let (free, holds) = self.holds(index, now, ready);
        self.functions[usize::from(index)].next_deadline(now, holds).max(free)
    }

    /// Fills `burst` with about `budget` bytes of a function's, all of which must be delivered or
    /// copied before the next call.
    #[inline]
    pub fn transmit(
        &mut self,
        now: Time,
        index: u8,
        ready: LinksReady,
        budget: usize,
        burst: &mut Burst,
    ) {
        let (_, holds) = self.holds(index, now, ready);
        self.function(index).transmit(now, budget, holds.paused, burst);
        self.settle_second_port();
    }

    /// Steers and counts a packet of a function's burst, and says where it goes if anywhere.
    /// A frame that its function's tables change goes on as `rewritten`, which starts empty.
    #[inline]
    pub fn egress(
        &mut self,
        from: u8,
        outgoing: &Outgoing<'_>,
        rewritten: &mut Vec<u8>,
    ) -> Option<Exit> {
        let port = self.port_for(from, outgoing.affinity);
        let is_dual = self.function(from).path.second_port.is_some();
        let (vport, roce_port) = match (outgoing.packet, outgoing.affinity) {
            (Packet::Roce(_), Affinity::Second) if is_dual => (SLAVE, RocePort::Second),
            _ => (from, RocePort::First),
        };
        if vport != from && self.roce_owner(vport) != (MASTER, roce_port) {
            return None;
        }
        let Egress { loopback, wire } =
            self.function(from).path.egress(outgoing, roce_port, rewritten);
        let packet = outgoing.packet.or_rewritten(rewritten);
        if !loopback && !wire {
            return None;
        }
        let (frames, counters) = (packet.frames(), self.function(vport).counters_mut());
        counters.vport_sent(frames);
        if loopback {
            counters.vport_looped(frames);
        }
        let Ways { crossing, uplink } = match self.roster.eswitch {
            Some(_) if wire => self.switch_sent(vport, outgoing.source, &packet),
            _ => Ways { uplink: wire.then_some(port), ..Ways::default() },
        };
        // A LAG makes one uplink of both.
        let port = uplink.filter(|_| self.lag().is_none()).unwrap_or(port);
        let path = &mut self.function(port).path;
        let sent = uplink.is_some() && path.port.send(&packet, &mut path.counters);
        let function = if from == MASTER && !loopback { port } else { vport };
        let exit = Exit { function, loopback, port: sent.then_some(port), crossing };
        (loopback || sent || !crossing.is_empty()).then_some(exit)
    }

    /// Takes a packet for a function. One from the wire is for the physical function of its port.
    #[inline]
    pub fn receive(&mut self, now: Time, to: u8, packet: Packet<'_>, origin: Origin) {
        if origin == Origin::Wire {
            let function = self.function(to);
            let (listens, path) = (function.is_running(), &mut function.path);
            if !(listens && path.port.receive(now, &packet, &mut path.counters)) {
                return;
            }
            if self.roster.eswitch.is_some() {
                return self.switch_received(now, to, packet);
            }
        }
        self.enter(now, to, packet, origin);
    }

    /// Takes a packet in by a function's vport.
    #[inline]
    pub(crate) fn enter(&mut self, now: Time, to: u8, packet: Packet<'_>, origin: Origin) {
        let function = self.function(to);
        if !function.is_running() {
            return;
        }
        let Packet::Roce(train) = &packet else {
            function.path.counters.vport_received(packet.frames());
            return function.receive(now, packet, origin, RocePort::First);
        };
        let (owner, roce_port) = self.roce_owner(to);
        if !self.function(owner).path.addresses.accepts(roce_port, &train.header.route) {
            // So a representor gets the RoCE packets of its function, for software to forward.
            if let Origin::Eswitch(_) = origin {
                let path = &mut self.function(to).path;
                path.counters.vport_received(Frames { rdma: false, ..packet.frames() });
                path.receive_ethernet(now, &packet, origin);
            }
            return;
        }
        let vport = if roce_port == RocePort::Second { to } else { owner };
        self.function(vport).counters_mut().vport_received(packet.frames());
        if train.header.corrupt {
            let counters = self.function(to).counters_mut();
            return counters.add(Counter::RxIcrcEncapsulated, train.count.into());
        }
        self.function(owner).receive(now, packet, origin, roce_port);
        self.settle_second_port();
    }
}

/// The function that posted a command, to which it dereferences, and the card around it.
///
/// A handler that needs other functions takes this in place of `&mut Function`.
pub struct Caller<'a> {
    pub(crate) card: &'a mut Card,
    pub(crate) index: u8,
}

impl Deref for Caller<'_> {
    type Target = Function;

    #[inline]
    fn deref(&self) -> &Function {
        &self.card.functions[usize::from(self.index)]
    }
}

impl DerefMut for Caller<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Function {
        self.card.function(self.index)
    }
}
