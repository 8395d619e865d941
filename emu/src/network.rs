//! The one path of every packet: sender, fault rules, switch or loopback, fault rules, receiver.

#![expect(clippy::indexing_slicing, reason = "the scenario fixes the cards, functions and ports")]

use az::SaturatingAs;
use cxemu_fw::{Burst, Card, Crossing, Exit, Function, LinksReady, Origin};
use cxemu_ifc::Qpn;
use cxemu_net::{OwnedPacket, Packet, PortId, Switch, Time, ecn, wire};

use crate::capture::Capture;
use crate::faults::{Faults, PacketEffects, PacketSite};
use crate::held::Held;
use crate::ports::Outlet;
use crate::{Direction, FunctionId};

/// The most held packets that one round releases.
const RELEASES_PER_ROUND: usize = 256;

/// A packet as its card sent it, before any fault rule, or as it reached a card, after them all.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub time: Time,
    pub function: FunctionId,
    pub direction: Direction,
    /// Whether it stays within the card.
    pub loopback: bool,
    pub packet: Packet<'a>,
}

pub(crate) type Observer = Box<dyn FnMut(&Observation)>;

/// Where a packet is, and how it goes on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hop {
    pub site: PacketSite,
    /// The queue that sent it, until it has crossed the wire.
    sender: Qpn,
    loopback: bool,
    /// The port by which it leaves its card, or came to it.
    port: Option<u8>,
    /// The functions of its card that get it through an e-switch.
    crossing: Crossing,
}

impl Hop {
    /// The QP on the site's own card.
    #[inline]
    fn qp(&self, packet: &Packet) -> Qpn {
        match (self.site.direction, packet) {
            (Direction::Rx, Packet::Roce(train)) => train.header.destination,
            _ => self.sender,
        }
    }
}

/// The cards, the fault sites between them and the switch, and the back ends' ports after theirs.
pub(crate) struct Stations {
    pub cards: Vec<Card>,
    ports_per_card: u8,
    /// For each port of the switch that has a card, the physical function there.
    cabled: Vec<FunctionId>,
    pub faults: Faults,
    pub observers: Vec<Observer>,
    pub held: Held,
    pub outlets: Vec<Outlet>,
    pub capture: Capture,
    /// For each port of a card, the RoCE frames that could not be decoded.
    pub malformed: Vec<u64>,
}

impl Stations {
    pub fn new(
        cards: Vec<Card>,
        ports_per_card: u8,
        back_ends: usize,
        faults: Faults,
        capture: Capture,
    ) -> Self {
        let cabled: Vec<_> =
            FunctionId::all(cards.len().saturating_as::<u8>(), ports_per_card).collect();
        Self {
            malformed: vec![0; cabled.len()],
            cabled,
            ports_per_card,
            cards,
            faults,
            observers: Vec::new(),
            held: Held::default(),
            outlets: std::iter::repeat_with(Outlet::default).take(back_ends).collect(),
            capture,
        }
    }

    #[inline]
    pub fn function(&mut self, id: FunctionId) -> &mut Function {
        id.select(&mut self.cards)
    }

    /// The switch's end of the cable in a port of `id`'s card: by default, the port that it uses.
    #[inline]
    fn switch_port(&mut self, id: FunctionId, port: Option<u8>) -> PortId {
        let port = port.unwrap_or_else(|| self.function(id).port());
        PortId(usize::from(id.card_index() * self.ports_per_card + port))
    }

    #[inline]
    fn observe(&mut self, time: Time, hop: Hop, packet: Packet) {
        let PacketSite { function, direction } = hop.site;
        for observer in &mut self.observers {
            observer(&Observation {
                time,
                function,
                direction,
                loopback: hop.port.is_none(),
                packet,
            });
        }
    }

    /// Takes a packet through a fault site, splitting it only around frames that a rule matches.
    #[inline]
    fn pass(
        &mut self,
        now: Time,
        hop: Hop,
        mut packet: Packet,
        mut forward: impl FnMut(&mut Self, Hop, Packet),
    ) {
        let qp = hop.qp(&packet);
        loop {
            let first_of_interest = match self.held.waits_at(hop.site) {
                true => Some(0),
                false => self.faults.first_match(hop.site, qp, &packet),
            };
            let Some(unmatched) = first_of_interest else { return forward(self, hop, packet) };
            let (head, rest) = split(packet, unmatched);
            if unmatched == 0 {
                let effects = self.faults.on_packet(hop.site, qp, &head);
                self.apply(now, hop, head, effects, &mut forward);
            } else {
                forward(self, hop, head);
            }
            let Some(rest) = rest else { return };
            packet = rest;
        }
    }

    fn apply(
        &mut self,
        now: Time,
        hop: Hop,
        mut frame: Packet,
        effects: PacketEffects,
        forward: &mut impl FnMut(&mut Self, Hop, Packet),
    ) {
        if effects.dropped {
            return;
        }
        if effects.damaged {
            if hop.port.is_some() && hop.site.direction == Direction::Rx {
                self.function(hop.site.function).receive_damaged();
            }
            return;
        }
        if let Packet::Roce(train) = &mut frame {
            train.header.route.traffic_class |= if effects.marked { ecn::MARKED } else { 0 };
            train.header.corrupt |= effects.corrupted;
        }
        // Copying cannot fail: the sender checked the payload against the memory that it holds.
        for _ in 0..=effects.extra_copies {
            if !effects.delay.is_zero() {
                let Ok(copy) = OwnedPacket::new(&frame) else { return };
                self.held.hold(now + effects.delay, hop, copy);
            } else if let Some(patience) = effects.reorder
                && !self.held.waits_at(hop.site)
            {
                let Ok(copy) = OwnedPacket::new(&frame) else { return };
                self.held.hold_until_overtaken(now + patience, hop, copy);
            } else {
                forward(self, hop, frame);
                if let Some((hop, overtaken)) = self.held.take_overtaken(hop.site) {
                    forward(self, hop, overtaken.packet());
                }
            }
        }
    }

    /// Carries a packet that has passed its sender's fault site.
    #[inline]
    fn carry(&mut self, switch: &mut Switch, now: Time, hop: Hop, packet: Packet) {
        let from = self.switch_port(hop.site.function, hop.port);
        self.capture.record(now, from, Direction::Tx, &packet);
        let within = |function, loopback| {
            let site = PacketSite { function, direction: Direction::Rx };
            Hop { site, loopback, port: None, ..hop }
        };
        let sender = hop.site.function;
        if hop.loopback {
            self.arrive(now, within(sender, true), packet);
        }
        for index in hop.crossing.functions() {
            self.arrive(now, within(FunctionId::new(sender.card_index(), index), false), packet);
        }
        if hop.port.is_some() {
            switch.send(now, from, packet, |to, packet| self.arrive_by_wire(now, to, packet));
        }
    }

    #[inline]
    fn arrive_by_wire(&mut self, now: Time, port: PortId, packet: Packet) {
        if let Some(back_end) = port.0.checked_sub(self.cabled.len()) {
            return self.outlets[back_end].send(now, port, &packet, &mut self.capture);
        }
        self.capture.record(now, port, Direction::Rx, &packet);
        let site = PacketSite { function: self.cabled[port.0], direction: Direction::Rx };
        let port = Some(site.function.index());
        self.arrive(
            now,
            Hop { site, sender: Qpn(0), loopback: false, port, crossing: Crossing::default() },
            packet,
        );
    }

    /// Bytes stay bytes through the switch, so that only the card that gets them judges them.
    #[inline]
    fn arrive(&mut self, now: Time, hop: Hop, mut packet: Packet) {
        if let Packet::Frame(frame) = packet {
            match wire::receive(frame) {
                Ok(decoded) => packet = decoded,
                Err(_) => {
                    let port = self.switch_port(hop.site.function, hop.port);
                    return self.malformed[port.0] += 1;
                }
            }
        }
        self.pass(now, hop, packet, |stations, hop, packet| stations.deliver(now, hop, packet));
    }

    #[inline]
    fn deliver(&mut self, now: Time, hop: Hop, packet: Packet) {
        self.observe(now, hop, packet);
        let origin = match (hop.port, hop.loopback) {
            (Some(_), _) => Origin::Wire,
            (None, true) => Origin::Loopback(hop.sender),
            (None, false) => hop.crossing.origin(),
        };
        let to = hop.site.function;
        to.select_card(&mut self.cards).receive(now, to.index(), packet, origin);
    }
}

/// The first `count` frames (at least one), and the rest.
fn split(packet: Packet, count: u32) -> (Packet, Option<Packet>) {
    let Packet::Roce(train) = packet else { return (packet, None) };
    let (head, rest) = train.split(count);
    (Packet::Roce(head), rest.map(Packet::Roce))
}

/// The cards on their switch.
pub(crate) struct Network {
    pub stations: Stations,
    pub switch: Switch,
    pub burst: Burst,
    /// For each port of a card, whether its link was up in the last round.
    links: Vec<bool>,
    /// For each card, the function whose turn comes first, so that none can keep a link to itself.
    first_turns: Vec<u8>,
}

impl Network {
    pub fn new(stations: Stations, switch: Switch) -> Self {
        let (links, first_turns) =
            (vec![false; stations.cabled.len()], vec![0; stations.cards.len()]);
        Self { stations, switch, burst: Burst::default(), links, first_turns }
    }

    /// Delivers what the switch and the fault rules have held until `now`.
    pub fn advance(&mut self, now: Time) {
        let Self { stations, switch, links, .. } = self;
        for (port, was_up) in links.iter_mut().enumerate() {
            let up = stations.function(stations.cabled[port]).has_link();
            if std::mem::replace(was_up, up) && !up {
                switch.forget(PortId(port));
            }
        }
        switch.advance(now, |to, packet| stations.arrive_by_wire(now, to, packet));
        for _ in 0..RELEASES_PER_ROUND {
            let Some((hop, held)) = stations.held.take_due(now) else { break };
            match hop.site.direction {
                Direction::Tx => stations.carry(switch, now, hop, held.packet()),
                Direction::Rx => stations.deliver(now, hop, held.packet()),
            }
        }
    }

    /// Gives each function of a card one turn to send, if it is due.
    pub fn transmit(&mut self, now: Time, card: u8) {
        let place = usize::from(card);
        let (first, count) = (self.first_turns[place], self.stations.cards[place].functions.len());
        for index in (first..count.saturating_as::<u8>()).chain(0..first) {
            if self.turn_at(now, FunctionId::new(card, index)) <= now {
                self.take_turn(now, FunctionId::new(card, index));
                self.first_turns[place] = index + 1;
            }
        }
    }

    fn take_turn(&mut self, now: Time, id: FunctionId) {
        let ready = self.links_ready(id);
        let Self { stations, switch, burst, .. } = self;
        let card = id.select_card(&mut stations.cards);
        card.transmit(now, id.index(), ready, switch.burst_bytes(), burst);
        for outgoing in burst.packets() {
            let mut rewritten = Vec::new();
            let exit =
                id.select_card(&mut stations.cards).egress(id.index(), &outgoing, &mut rewritten);
            let packet = outgoing.packet.or_rewritten(&rewritten);
            let Some(Exit { function, loopback, port, crossing }) = exit else { continue };
            let function = FunctionId::new(id.card_index(), function);
            let site = PacketSite { function, direction: Direction::Tx };
            let hop = Hop { site, sender: outgoing.source, loopback, port, crossing };
            stations.observe(now, hop, packet);
            stations.pass(now, hop, packet, |stations, hop, packet| {
                stations.carry(switch, now, hop, packet);
            });
        }
    }

    #[inline]
    fn links_ready(&mut self, id: FunctionId) -> LinksReady {
        let mut ready = [Time::NEVER; _];
        for (port, ready) in (0..self.stations.ports_per_card).zip(&mut ready) {
            *ready = self.switch.ready_at(self.stations.switch_port(id, Some(port)));
        }
        ready
    }

    /// Takes a frame from a back end.
    pub fn receive(&mut self, now: Time, back_end: usize, frame: &[u8]) {
        let Self { stations, switch, .. } = self;
        let (from, packet) = (PortId(stations.cabled.len() + back_end), Packet::Frame(frame));
        stations.capture.record(now, from, Direction::Tx, &packet);
        if stations.held.is_full() {
            return switch.refuse(from);
        }
        switch.send(now, from, packet, |to, packet| stations.arrive_by_wire(now, to, packet));
    }

    /// When a function next has work and room to send.
    pub fn turn_at(&mut self, now: Time, function: FunctionId) -> Time {
        let ready = self.links_ready(function);
        let card = function.select_card(&mut self.stations.cards);
        card.turn_at(now, function.index(), ready).max(self.stations.held.room_at())
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_deadline(&self) -> Time {
        self.switch.next_deadline().min(self.stations.held.next_deadline())
    }
}

#[cfg(test)]
mod tests;
