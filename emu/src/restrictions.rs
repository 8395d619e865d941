//! A card made smaller than a real one: lower capabilities, and fewer objects.

use az::SaturatingAs;
use cxemu_fw::{CAPABILITY_BLOCKS, CommandError, Function, describe_register};
use cxemu_ifc::{CapabilityType, CommandHeader, Layout, Opcode, RegisterId, ReplyHeader};

use crate::fields::{CommandKind, Fields, PlacedField};
use crate::findings::Ledger;
use crate::findings::roles::{self, Effect};
use crate::spelling::look_up;
use crate::{Error, Result};

/// The registers that hold capabilities.
const REGISTERS: &[RegisterId] = &[RegisterId::PCAM, RegisterId::MCAM];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Block(CapabilityType),
    Register(RegisterId),
}

#[derive(Clone, Debug)]
struct Ceiling {
    name: String,
    source: Source,
    field: PlacedField,
    most: u64,
}

/// What a scenario takes away from its cards.
#[derive(Clone, Debug, Default)]
pub struct Restrictions {
    ceilings: Vec<Ceiling>,
    /// The most objects of a kind that a function may have.
    counts: Vec<(&'static str, u64)>,
}

/// Each capability by its name, which has its block's in front unless it is a general one.
fn capabilities() -> Vec<(String, (Source, PlacedField))> {
    let blocks = CAPABILITY_BLOCKS.iter().map(|&(block, layout)| match block {
        CapabilityType::GENERAL => (String::new(), Source::Block(block), layout),
        _ => (format!("{block}."), Source::Block(block), layout),
    });
    let registers = (REGISTERS.iter())
        .filter_map(|&id| Some((format!("{id}."), Source::Register(id), describe_register(id)?)));
    let fields = blocks.chain(registers).flat_map(|(prefix, source, layout)| {
        let named =
            move |(name, field)| (format!("{}{name}", prefix.to_lowercase()), (source, field));
        Fields::at(0, layout).numbers().into_iter().map(named)
    });
    fields.collect()
}

impl Restrictions {
    /// Advertises `value` for a capability. `log_max_qp` and its like also limit their objects.
    pub fn lower_capability(&mut self, name: &str, value: u64) -> Result<()> {
        let (source, field) = look_up("capability", name, &capabilities())?;
        let ceiling = Ceiling { name: name.to_lowercase(), source, field, most: value };
        ceiling.check(field.max())?;
        let counted = ceiling.name.strip_prefix("log_max_");
        if let Some(kind) = roles::kinds().into_iter().find(|kind| Some(*kind) == counted) {
            self.counts
                .push((kind, 1_u64.checked_shl(value.saturating_as::<u32>()).unwrap_or(u64::MAX)));
        }
        self.ceilings.push(ceiling);
        Ok(())
    }

    /// Lets each function have at most `most` objects of a kind, and does not advertise it.
    pub fn limit(&mut self, kind: &str, most: u64) -> Result<()> {
        let kinds: Vec<_> = roles::kinds().into_iter().map(|kind| (kind, kind)).collect();
        self.counts.push((look_up("kind of object", kind, &kinds)?, most));
        Ok(())
    }

    /// Refuses to advertise more than `function` has.
    pub(crate) fn check(&self, function: &Function) -> Result<()> {
        self.ceilings.iter().try_for_each(|ceiling| {
            let Source::Block(block) = ceiling.source else { return Ok(()) };
            let own = function.capabilities(block, false).unwrap_or_default();
            ceiling.check(ceiling.field.read(&own).unwrap_or(0))
        })
    }

    /// The refusal of a command that would make one object too many.
    pub(crate) fn refusal(&self, opcode: Opcode, ledger: &Ledger) -> Option<CommandError> {
        let exceeds = |&(kind, most): &(&str, u64)| {
            roles::of(opcode)
                .is_some_and(|role| matches!(role.effect, Effect::Creates(..)) && role.kind == kind)
                && u64::from(ledger.count(kind)) >= most
        };
        self.counts.iter().any(exceeds).then(|| CommandError::exhausted(opcode))
    }

    /// Lowers the capabilities in a command's successful output.
    pub(crate) fn apply(&self, input: &[u8], output: &mut [u8]) {
        let header = CommandHeader::from_prefix(input);
        let source = match (header.opcode(), CommandKind::of(input).register) {
            (Opcode::QUERY_HCA_CAP, _) => Source::Block(CapabilityType(header.op_mod() >> 1)),
            (_, Some(register)) => Source::Register(register),
            _ => return,
        };
        let body = output.get_mut(ReplyHeader::SIZE..).unwrap_or_default();
        for Ceiling { field, most, .. } in self.ceilings.iter().filter(|c| c.source == source) {
            field.store(body, field.read(body).unwrap_or(0).min(*most));
        }
    }
}

impl Ceiling {
    fn check(&self, most: u64) -> Result<()> {
        if self.most <= most {
            return Ok(());
        }
        Err(Error::Capability { name: self.name.clone(), value: self.most, most })
    }
}
