//! The `cmd` site: a command that the driver has posted.

use std::time::Duration;

use az::SaturatingAs;
use cxemu_fw::CommandError;
use cxemu_ifc::{CommandHeader, DeliveryStatus, IdSpace, Layout, Opcode, Qpn, RegisterId, Status};

use super::RuleId;
use super::action::{self, Action};
use super::words::{RuleError, Word, Words};
use crate::fields::{CommandKind, Fields, PlacedField};
use crate::findings::roles;

const KEYS: &[&str] = &["op", "reg", "status", "delivery", "field", "value"];

#[derive(Clone, Debug)]
pub(super) struct CommandRule {
    kind: Option<CommandKind>,
    conditions: Vec<Condition>,
    action: Action<Treatment>,
}

#[derive(Clone, Copy, Debug)]
struct Condition {
    field: PlacedField,
    value: u64,
    mask: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Treatment {
    Fail(CommandError),
    Reject(DeliveryStatus),
    Delay(Duration),
    Hang,
    LoseInterrupt,
    Alter { field: PlacedField, value: u64 },
}

/// What the rules that fired do to one command.
#[derive(Debug, Default)]
pub(crate) struct CommandEffects {
    pub fired: Vec<RuleId>,
    /// The answer to give instead of executing it.
    pub failure: Option<CommandError>,
    pub rejection: Option<DeliveryStatus>,
    pub delay: Duration,
    pub hangs: bool,
    pub loses_interrupt: bool,
    pub alterations: Vec<(PlacedField, u64)>,
}

impl CommandEffects {
    pub(super) fn add(&mut self, rule: RuleId, treatment: Option<Treatment>) {
        self.fired.push(rule);
        match treatment {
            Some(Treatment::Fail(failure)) => self.failure = self.failure.or(Some(failure)),
            Some(Treatment::Reject(status)) => self.rejection = self.rejection.or(Some(status)),
            Some(Treatment::Delay(delay)) => self.delay += delay,
            Some(Treatment::Hang) => self.hangs = true,
            Some(Treatment::LoseInterrupt) => self.loses_interrupt = true,
            Some(Treatment::Alter { field, value }) => self.alterations.push((field, value)),
            None => {}
        }
    }

    pub fn reaches_firmware(&self) -> bool {
        !self.hangs && self.failure.is_none() && self.rejection.is_none()
    }
}

/// Where a command's input has the queue that the command is about.
fn qp_field(opcode: Opcode) -> Option<PlacedField> {
    roles::of(opcode)?.subject().filter(|field| field.id_space() == Some(IdSpace::Qpn))
}

/// The queue that a command is about, or zero.
pub(super) fn qp_of(input: &[u8]) -> Qpn {
    let field = qp_field(CommandHeader::from_prefix(input).opcode());
    Qpn(field.and_then(|field| field.read(input)).unwrap_or(0).saturating_as::<u32>())
}

impl CommandRule {
    pub fn parse(words: &mut Words) -> Result<Self, RuleError> {
        let kind = parse_kind(words)?;
        let fields = kind.map_or_else(Fields::header, CommandKind::input).numbers();
        let mut keys = KEYS.to_vec();
        let mut conditions = Vec::new();
        for (name, field) in &fields {
            // The prefix reaches a field that has the name of a key.
            let word = words.take(&format!("in.{name}"));
            let is_key = [KEYS, action::KEYS].concat().contains(&name.as_str());
            let bare = if is_key { None } else { words.take(name) };
            for word in word.into_iter().chain(bare) {
                conditions.push(Condition::parse(word, *field)?);
            }
            keys.push(name);
        }
        if let Some((word, unknown)) = words.unknown(&keys) {
            let note = if kind.is_none() { " (a command's own fields need `op=`)" } else { "" };
            return Err(word.error(format!("{unknown}{note}")));
        }
        let action = Action::parse(words, TREATMENTS, |parse, words| parse(words, kind))?;
        let has_qp = kind.is_some_and(|kind| qp_field(kind.opcode).is_some());
        Ok(Self { kind, conditions, action: if has_qp { action } else { action.without_qp()? } })
    }

    /// The rule's action, if it matches.
    pub fn action_on(&self, input: &[u8]) -> Option<Action<Treatment>> {
        let seen = CommandKind::of(input);
        let holds = |condition: &Condition| {
            condition.field.read(input).is_some_and(|n| n & condition.mask == condition.value)
        };
        let is_kind = |kind| kind == seen || kind == CommandKind { register: None, ..seen };
        (self.kind.is_none_or(is_kind) && self.conditions.iter().all(holds)).then_some(self.action)
    }
}

fn parse_kind(words: &mut Words) -> Result<Option<CommandKind>, RuleError> {
    let names = [Opcode::NAMED, Opcode::DRIVER_NAMES].concat();
    let opcode = words.take("op").map(|word| word.code("command", &names, 0xffff, Opcode));
    let opcode = opcode.transpose()?;
    let Some(word) = words.take("reg") else {
        return Ok(opcode.map(|opcode| CommandKind { opcode, register: None }));
    };
    if opcode.is_some_and(|opcode| opcode != Opcode::ACCESS_REG) {
        return Err(word.error("goes only with op=ACCESS_REG"));
    }
    let register = word.code("register", RegisterId::NAMED, 0xffff, RegisterId)?;
    Ok(Some(CommandKind { opcode: Opcode::ACCESS_REG, register: Some(register) }))
}

impl Condition {
    /// Reads `VALUE` or `VALUE/MASK`.
    fn parse(word: Word, field: PlacedField) -> Result<Self, RuleError> {
        let number = |value| word.with_value(value).number::<u64>(0..=field.max());
        let (value, mask) = match word.value.split_once('/') {
            Some((value, mask)) => (number(value)?, number(mask)?),
            None => (number(word.value)?, field.max()),
        };
        if value & !mask != 0 {
            return Err(word.error("the value has bits outside the mask, so it can never match"));
        }
        Ok(Self { field, value, mask })
    }
}

type Parser = fn(&mut Words, Option<CommandKind>) -> Result<Treatment, RuleError>;

const TREATMENTS: &[(&str, Parser)] = &[
    ("fail", |words, _| Treatment::parse_fail(words)),
    ("reject", |words, _| Treatment::parse_reject(words)),
    ("delay", |words, _| words.required_duration().map(Treatment::Delay)),
    ("hang", |_, _| Ok(Treatment::Hang)),
    ("lose_interrupt", |_, _| Ok(Treatment::LoseInterrupt)),
    ("alter", Treatment::parse_alter),
];

impl Treatment {
    fn parse_reject(words: &mut Words) -> Result<Self, RuleError> {
        let Some(word) = words.take("delivery") else {
            return Ok(Self::Reject(DeliveryStatus::FIRMWARE_ERROR));
        };
        match word.code("delivery status", DeliveryStatus::NAMED, 0x7f, DeliveryStatus)? {
            DeliveryStatus::OK => Err(word.error("this status is no failure")),
            status => Ok(Self::Reject(status)),
        }
    }

    fn parse_fail(words: &mut Words) -> Result<Self, RuleError> {
        let status = match words.take("status") {
            None => Status::INTERNAL_ERROR,
            Some(word) => match word.code("status", Status::NAMED, 0xff, Status)? {
                Status::OK => return Err(word.error("this status is no failure")),
                status => status,
            },
        };
        let syndrome = words.number("syndrome", 0..=u32::MAX.into())?.unwrap_or(0);
        Ok(Self::Fail(CommandError::new(status, syndrome)))
    }

    fn parse_alter(words: &mut Words, kind: Option<CommandKind>) -> Result<Self, RuleError> {
        let (Some(kind), Some(field), Some(value)) =
            (kind, words.take("field"), words.take("value"))
        else {
            return Err(RuleError::Missing("`op=`, `field=` and `value=` for `do=alter`"));
        };
        let field = field.name("reply field", &kind.output().numbers())?;
        Ok(Self::Alter { field, value: value.number(0..=field.max())? })
    }
}
