//! The `packet` site: a packet that has left a card, or is about to reach one.

use std::time::Duration;

use cxemu_ifc::Qpn;
use cxemu_net::{Packet, Psn, Transport, wire};

use super::words::{RuleError, Words};

const KEYS: &[&str] = &["dir", "kind", "qp", "opcode", "psn", "do", "ms", "us"];
const NEEDS_ACTION: &str = "`do=` with drop, ecn, corrupt, damage, duplicate, delay or reorder";
const ROCE_ONLY: &str = "`qp=`, `opcode=`, `psn=`, `do=ecn` and `do=corrupt` are for RoCE only";
const MAX_24_BITS: u64 = 0xff_ffff;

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
    let matching =
        |code| if code <= 0x1f { OpcodeMatch::Operation(code) } else { OpcodeMatch::Exact(code) };
    wire::OPERATION_NAMES.iter().map(|&(name, code)| (name, matching(code))).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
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
    action: Action,
}

impl PacketRule {
    /// `common_keys` are those of every site, which are already taken.
    pub fn parse(words: &mut Words, common_keys: &[&str]) -> Result<Self, RuleError> {
        const DIRECTIONS: &[(&str, Direction)] = &[("tx", Direction::Tx), ("rx", Direction::Rx)];
        const KINDS: &[(&str, Kind)] = &[("roce", Kind::Roce), ("plain", Kind::Plain)];
        if let Some((word, unknown)) = words.unknown(&[KEYS, common_keys].concat()) {
            return Err(word.error(unknown));
        }
        let direction = words.take("dir").map(|word| word.name("direction", DIRECTIONS));
        let opcode = words
            .take("opcode")
            .map(|word| word.code("opcode", &opcode_names(), 0xff, OpcodeMatch::Exact));
        let action = Action::parse(words)?;
        // A switch drops a damaged frame, so only damage on the last cable reaches a card.
        let usual_direction = if action == Action::Damage { Direction::Rx } else { Direction::Tx };
        let mut rule = Self {
            direction: direction.transpose()?.unwrap_or(usual_direction),
            kind: None,
            qp: words.number("qp", 0..=MAX_24_BITS)?.map(Qpn),
            opcode: opcode.transpose()?,
            psn: words.number("psn", 0..=MAX_24_BITS)?.map(Psn::new),
            action,
        };
        let names_header = rule.qp.is_some() || rule.opcode.is_some() || rule.psn.is_some();
        rule.kind =
            (names_header || matches!(action, Action::Ecn | Action::Corrupt)).then_some(Kind::Roce);
        if let Some(word) = words.take("kind") {
            let kind = word.name("kind", KINDS)?;
            if *rule.kind.get_or_insert(kind) != kind {
                return Err(word.error(ROCE_ONLY));
            }
        }
        Ok(rule)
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
                header.transport != Transport::Cnp && header.opcode() & 0x1f == operation
            }
        };
        let place = self.psn.map_or(0, |psn| psn.since(header.psn));
        let matches = self.kind != Some(Kind::Plain)
            && self.qp.is_none_or(|wanted| wanted == qp)
            && self.opcode.is_none_or(opcode_fits)
            && place < train.count;
        matches.then_some(place)
    }

    pub fn apply(&self, effects: &mut PacketEffects) {
        match self.action {
            Action::Drop => effects.dropped = true,
            Action::Ecn => effects.marked = true,
            Action::Corrupt => effects.corrupted = true,
            Action::Damage => effects.damaged = true,
            Action::Duplicate => effects.extra_copies += 1,
            Action::Delay(delay) => effects.delay += delay,
            Action::Reorder(patience) => effects.reorder = Some(patience),
        }
    }
}

impl Action {
    fn parse(words: &mut Words) -> Result<Self, RuleError> {
        type Parser = fn(&mut Words) -> Result<Action, RuleError>;
        const ACTIONS: &[(&str, Parser)] = &[
            ("drop", |_| Ok(Action::Drop)),
            ("ecn", |_| Ok(Action::Ecn)),
            ("corrupt", |_| Ok(Action::Corrupt)),
            ("damage", |_| Ok(Action::Damage)),
            ("duplicate", |_| Ok(Action::Duplicate)),
            ("delay", |words| words.required_duration().map(Action::Delay)),
            ("reorder", |words| Ok(Action::Reorder(words.duration()?.unwrap_or(REORDER_PATIENCE)))),
        ];
        let action = words.take("do").ok_or(RuleError::Missing(NEEDS_ACTION))?;
        action.name("action", ACTIONS)?(words)
    }
}
