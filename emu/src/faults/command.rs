//! The `cmd` site: a command that the driver has posted.

use std::time::Duration;

use cxemu_ifc::{Opcode, RegisterId, Status};

use super::RuleId;
use super::words::{RuleError, Word, Words};
use crate::fields::{CommandKind, Fields, PlacedField};

const KEYS: &[&str] = &["op", "reg", "do", "status", "syndrome", "ms", "us", "field", "value"];
const NEEDS_ACTION: &str = "`do=` with fail, delay, hang, lose_interrupt or alter";

/// The driver's logs name these so; an identifier cannot start with a digit.
const DRIVER_NAMES: &[(&str, Opcode)] =
    &[("2ERR_QP", Opcode::TO_ERR_QP), ("2RST_QP", Opcode::TO_RST_QP)];

#[derive(Clone, Debug)]
pub(super) struct CommandRule {
    kind: Option<CommandKind>,
    conditions: Vec<Condition>,
    action: Action,
}

#[derive(Clone, Copy, Debug)]
struct Condition {
    field: PlacedField,
    value: u64,
    mask: u64,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Fail { status: Status, syndrome: u32 },
    Delay(Duration),
    Hang,
    LoseInterrupt,
    Alter { field: PlacedField, value: u64 },
}

/// What the rules that fired do to one command.
#[derive(Debug, Default)]
pub(crate) struct CommandEffects {
    pub fired: Vec<RuleId>,
    /// The status and syndrome to give instead of executing it.
    pub failure: Option<(Status, u32)>,
    pub delay: Duration,
    pub hangs: bool,
    pub loses_interrupt: bool,
    pub alterations: Vec<(PlacedField, u64)>,
}

impl CommandRule {
    /// `common_keys` are those of every site, which are already taken.
    pub fn parse(words: &mut Words, common_keys: &[&str]) -> Result<Self, RuleError> {
        let kind = parse_kind(words)?;
        let fields = kind.map_or_else(Fields::header, CommandKind::input).numbers();
        let mut keys = [KEYS, common_keys].concat();
        let mut conditions = Vec::new();
        for (name, field) in &fields {
            // The prefix reaches a field that has the name of a key.
            let word = words.take(&format!("in.{name}"));
            let is_key = KEYS.contains(&name.as_str());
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
        Ok(Self { kind, conditions, action: Action::parse(words, kind)? })
    }

    pub fn matches(&self, input: &[u8]) -> bool {
        let seen = CommandKind::of(input);
        let holds = |condition: &Condition| {
            condition.field.read(input).is_some_and(|n| n & condition.mask == condition.value)
        };
        self.kind.is_none_or(|kind| kind == seen || kind == CommandKind { register: None, ..seen })
            && self.conditions.iter().all(holds)
    }

    pub fn apply(&self, effects: &mut CommandEffects) {
        match self.action {
            Action::Fail { status, syndrome } => {
                effects.failure.get_or_insert((status, syndrome));
            }
            Action::Delay(delay) => effects.delay += delay,
            Action::Hang => effects.hangs = true,
            Action::LoseInterrupt => effects.loses_interrupt = true,
            Action::Alter { field, value } => effects.alterations.push((field, value)),
        }
    }
}

fn parse_kind(words: &mut Words) -> Result<Option<CommandKind>, RuleError> {
    let names = [Opcode::NAMED, DRIVER_NAMES].concat();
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

impl Action {
    fn parse(words: &mut Words, kind: Option<CommandKind>) -> Result<Self, RuleError> {
        type Parser = fn(&mut Words, Option<CommandKind>) -> Result<Action, RuleError>;
        const ACTIONS: &[(&str, Parser)] = &[
            ("fail", |words, _| Action::parse_fail(words)),
            ("delay", |words, _| words.required_duration().map(Action::Delay)),
            ("hang", |_, _| Ok(Action::Hang)),
            ("lose_interrupt", |_, _| Ok(Action::LoseInterrupt)),
            ("alter", Action::parse_alter),
        ];
        let action = words.take("do").ok_or(RuleError::Missing(NEEDS_ACTION))?;
        action.name("action", ACTIONS)?(words, kind)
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
        Ok(Self::Fail { status, syndrome })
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
