//! The `packet` site: a packet that has left a card, or is about to reach one.

use std::time::Duration;

use cxemu_ifc::Qpn;
use cxemu_net::{Packet, Psn, Transport, wire};

use super::action::{Action, Parser};
use super::index::{Heading, Label};
use super::words::{MAX_24_BITS, RuleError, Words};

const ROCE_ONLY: &str =
    "`qp=`, `opcode=`, `psn=`, `do=ecn`, `do=corrupt` and events are for RoCE only";

/// The bits of an opcode that do not name its transport.
const OPERATION_BITS: u8 = 0x1f;
/// Rules are filed by blocks of so many PSNs, so that a train meets few labels.
const PSN_BLOCK: u32 = 256;

/// How long a reordered packet waits for another to overtake it.
const REORDER_PATIENCE: Duration = Duration::from_millis(1);

/// A packet's way, as its card sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Tx,
    Rx,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Roce,
    Plain,
}

#[derive(Clone, Copy, Debug)]
enum OpcodeMatch {
    /// The low five bits of the opcode, on any transport that carries data.
    Operation(u8),
    Exact(u8),
}

fn opcode_names() -> Vec<(&'static str, OpcodeMatch)> {
    // A CNP is the one operation whose code includes its transport.
    let matching = |code| {
        if code <= OPERATION_BITS { OpcodeMatch::Operation(code) } else { OpcodeMatch::Exact(code) }
    };
    wire::OPERATION_NAMES.iter().map(|&(name, code)| (name, matching(code))).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mishap {
    Drop,
    Ecn,
    Corrupt,
    Damage,
    Duplicate,
    Delay(Duration),
    Reorder(Duration),
}

/// What the rules that fired do to one packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PacketEffects {
    pub dropped: bool,
    pub marked: bool,
    /// Its ICRC is wrong.
    pub corrupted: bool,
    /// Its FCS is wrong.
    pub damaged: bool,
    pub extra_copies: u32,
    pub delay: Duration,
    /// How long it waits to be overtaken.
    pub reorder: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(super) struct PacketRule {
    direction: Direction,
    kind: Option<Kind>,
    qp: Option<Qpn>,
    opcode: Option<OpcodeMatch>,
    psn: Option<Psn>,
    pub action: Action<Mishap>,
}

impl PacketRule {
    pub fn parse(words: &mut Words) -> Result<Self, RuleError> {
        const DIRECTIONS: &[(&str, Direction)] = &[("tx", Direction::Tx), ("rx", Direction::Rx)];
        const KINDS: &[(&str, Kind)] = &[("roce", Kind::Roce), ("plain", Kind::Plain)];
        words.only(&["dir", "kind", "qp", "opcode", "psn"])?;
        let direction = words.take("dir").map(|word| word.name("direction", DIRECTIONS));
        let opcode = words
            .take("opcode")
            .map(|word| word.code("opcode", &opcode_names(), 0xff, OpcodeMatch::Exact));
        let action = Action::parse_from(words, ACTIONS)?;
        let damages = matches!(action, Action::Own(Mishap::Damage));
        // A switch drops a damaged frame, so only damage on the last cable reaches a card.
        let usual_direction = if damages { Direction::Rx } else { Direction::Tx };
        let mut rule = Self {
            direction: direction.transpose()?.unwrap_or(usual_direction),
            kind: None,
            qp: words.qp()?,
            opcode: opcode.transpose()?,
            psn: words.number("psn", 0..=MAX_24_BITS)?.map(Psn::new),
            action,
        };
        let names_header = rule.qp.is_some() || rule.opcode.is_some() || rule.psn.is_some();
        let changes_header = matches!(action, Action::Own(Mishap::Ecn | Mishap::Corrupt));
        rule.kind = (names_header || changes_header || action.needs_qp()).then_some(Kind::Roce);
        if let Some(word) = words.take("kind") {
            let kind = word.name("kind", KINDS)?;
            if *rule.kind.get_or_insert(kind) != kind {
                return Err(word.error(ROCE_ONLY));
            }
        }
        Ok(rule)
    }

    pub fn label(&self) -> Label {
        match (self.psn, self.qp, self.opcode) {
            (Some(psn), ..) => psn_label(psn),
            (_, Some(qp), _) => (Heading::PacketQp, qp.0),
            (.., Some(OpcodeMatch::Operation(code) | OpcodeMatch::Exact(code))) => {
                operation_label(code)
            }
            _ => (Heading::AnyPacket, 0),
        }
    }

    /// The place in `packet` of the first frame that matches. `qp` is the card's own.
    pub fn first_match(&self, direction: Direction, qp: Qpn, packet: &Packet) -> Option<u32> {
        if direction != self.direction {
            return None;
        }
        let Packet::Roce(train) = packet else {
            return (self.kind != Some(Kind::Roce)).then_some(0);
        };
        let header = &train.header;
        let opcode_fits = |wanted| match wanted {
            OpcodeMatch::Exact(opcode) => header.opcode() == opcode,
            OpcodeMatch::Operation(operation) => {
                header.transport != Transport::Cnp && header.opcode() & OPERATION_BITS == operation
            }
        };
        let place = self.psn.map_or(0, |psn| psn.since(header.psn));
        let matches = self.kind != Some(Kind::Plain)
            && self.qp.is_none_or(|wanted| wanted == qp)
            && self.opcode.is_none_or(opcode_fits)
            && place < train.count;
        matches.then_some(place)
    }
}

#[inline]
fn operation_label(opcode: u8) -> Label {
    (Heading::PacketOperation, (opcode & OPERATION_BITS).into())
}

#[inline]
fn psn_label(psn: Psn) -> Label {
    (Heading::PacketPsns, psn.number() / PSN_BLOCK)
}

pub(super) const HEADINGS: [Heading; 4] =
    [Heading::AnyPacket, Heading::PacketQp, Heading::PacketOperation, Heading::PacketPsns];

/// Where the rules that may match a packet are filed.
#[inline]
pub(super) fn labels(qp: Qpn, packet: &Packet) -> impl Iterator<Item = Label> {
    let train = if let Packet::Roce(train) = packet { Some(train) } else { None };
    let of_roce = train.into_iter().flat_map(move |train| {
        let first = train.header.psn;
        let blocks = (first.number() % PSN_BLOCK + train.count).div_ceil(PSN_BLOCK);
        let psns = (0..blocks).map(move |block| psn_label(first.plus(block * PSN_BLOCK)));
        [(Heading::PacketQp, qp.0), operation_label(train.header.opcode())].into_iter().chain(psns)
    });
    std::iter::once((Heading::AnyPacket, 0)).chain(of_roce)
}

impl PacketEffects {
    pub(super) fn add(&mut self, mishap: Mishap) {
        match mishap {
            Mishap::Drop => self.dropped = true,
            Mishap::Ecn => self.marked = true,
            Mishap::Corrupt => self.corrupted = true,
            Mishap::Damage => self.damaged = true,
            Mishap::Duplicate => self.extra_copies += 1,
            Mishap::Delay(delay) => self.delay += delay,
            Mishap::Reorder(patience) => self.reorder = Some(patience),
        }
    }
}

const ACTIONS: &[(&str, Parser<Mishap>)] = &[
    ("drop", |_| Ok(Mishap::Drop)),
    ("ecn", |_| Ok(Mishap::Ecn)),
    ("corrupt", |_| Ok(Mishap::Corrupt)),
    ("damage", |_| Ok(Mishap::Damage)),
    ("duplicate", |_| Ok(Mishap::Duplicate)),
    ("delay", |words| words.required_duration().map(Mishap::Delay)),
    ("reorder", |words| Ok(Mishap::Reorder(words.duration()?.unwrap_or(REORDER_PATIENCE)))),
];
