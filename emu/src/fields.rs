//! The named fields of a command's input and output, for the trace and the fault rules.

use cxemu_ifc::{
    AccessRegisterIn, CommandHeader, Description, Field, IdSpace, Layout, Opcode, RegisterId,
    ReplyHeader,
};
use serde_json::{Map, Value};

/// Which command this is: its opcode and, for `ACCESS_REG`, its register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CommandKind {
    pub opcode: Opcode,
    pub register: Option<RegisterId>,
}

impl CommandKind {
    pub fn of(input: &[u8]) -> Self {
        let opcode = CommandHeader::from_prefix(input).opcode();
        let register = AccessRegisterIn::from_prefix(input).register_id();
        Self { opcode, register: (opcode == Opcode::ACCESS_REG).then_some(register) }
    }

    /// The input's fields after the opcode.
    pub fn input(self) -> Fields {
        let mut fields = Fields::header();
        fields.extend(0, cxemu_fw::describe(self.opcode).map(|(input, _)| input));
        self.with_register(fields)
    }

    /// The output's fields after the status and the syndrome.
    pub fn output(self) -> Fields {
        let mut fields = Fields::default();
        let output = cxemu_fw::describe(self.opcode).map(|(_, output)| output);
        fields.extend(0, output.filter(|output| output.name != ReplyHeader::DESCRIPTION.name));
        self.with_register(fields)
    }

    fn with_register(self, mut fields: Fields) -> Fields {
        fields.extend(AccessRegisterIn::SIZE, self.register.and_then(cxemu_fw::describe_register));
        fields
    }
}

/// A field, and the byte of its message at which its structure starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlacedField {
    start: usize,
    field: &'static Field,
}

impl PlacedField {
    /// The largest value that the field holds.
    pub fn max(self) -> u64 {
        u64::MAX >> 64_usize.saturating_sub(self.field.width)
    }

    pub fn id_space(self) -> Option<IdSpace> {
        self.field.id_space
    }

    pub fn read(self, message: &[u8]) -> Option<u64> {
        self.field.number(message.get(self.start..)?)
    }

    pub fn store(self, message: &mut [u8], value: u64) {
        self.field.store(message.get_mut(self.start..).unwrap_or_default(), value);
    }

    fn inner(self) -> Option<Fields> {
        self.field.nested.map(|nested| Fields::at(self.start + self.field.offset / 8, nested))
    }

    fn decode(self, message: &[u8]) -> Option<Value> {
        // Many JSON readers round larger numbers.
        const EXACT_BITS: usize = 53;
        if let Some(inner) = self.inner() {
            return Some(inner.decode(message).into());
        }
        Some(match self.read(message) {
            Some(number) if self.field.width <= EXACT_BITS => number.into(),
            Some(number) => format!("{number:#x}").into(),
            None => hex::encode(self.field.bytes(message.get(self.start..)?)?).into(),
        })
    }
}

/// The fields of a message.
#[derive(Default)]
pub(crate) struct Fields(Vec<PlacedField>);

impl Fields {
    /// Those of a structure that starts at byte `start`.
    pub fn at(start: usize, structure: &'static Description) -> Self {
        Self(structure.fields.iter().map(|field| PlacedField { start, field }).collect())
    }

    /// Those that every command has after its opcode.
    pub fn header() -> Self {
        let mut fields = Self::at(0, CommandHeader::DESCRIPTION);
        fields.0.retain(|placed| placed.field.name != "opcode");
        fields
    }

    fn extend(&mut self, start: usize, structure: Option<&'static Description>) {
        self.0.extend(structure.into_iter().flat_map(|structure| Self::at(start, structure).0));
    }

    /// Each field that is a number, by its dotted path.
    pub fn numbers(&self) -> Vec<(String, PlacedField)> {
        let mut numbers = Vec::new();
        for &placed in &self.0 {
            let name = placed.field.name;
            if let Some(inner) = placed.inner() {
                let inner = inner.numbers().into_iter();
                numbers.extend(inner.map(|(path, field)| (format!("{name}.{path}"), field)));
            } else if placed.field.width <= 64 {
                numbers.push((name.to_owned(), placed));
            }
        }
        numbers
    }

    /// The value of each field that lies within `message`.
    pub fn decode(&self, message: &[u8]) -> Map<String, Value> {
        let named =
            |placed: &PlacedField| Some((placed.field.name.into(), placed.decode(message)?));
        self.0.iter().filter_map(named).collect()
    }
}
