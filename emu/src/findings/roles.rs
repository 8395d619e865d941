//! What each command does to objects, as its name and the types of its fields tell.

use std::sync::LazyLock;

use cxemu_ifc::{CreateRqtIn, ModifyRqtIn, RqNum, Rqtc, SetFteIn};
use cxemu_ifc::{DestFormatStruct, DestinationType, FlowCounterList, IdSpace, Layout, Opcode};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::fields::{CommandKind, Fields, PlacedField};

/// An object of one function.
pub(crate) type Key = (IdSpace, u32);

pub(crate) enum Effect {
    None,
    /// This field of the output is the new object.
    Creates(IdSpace, PlacedField),
    /// This field of the input is the object.
    Frees(IdSpace, PlacedField),
}

pub(crate) struct Role {
    /// The kind of object that it creates or frees, as `cxemu ctl objects` names it.
    pub kind: String,
    pub effect: Effect,
    ids: Vec<(IdSpace, PlacedField)>,
}

static ROLES: LazyLock<FxHashMap<Opcode, Role>> = LazyLock::new(|| {
    let known = Opcode::NAMED.iter().filter(|(_, opcode)| cxemu_fw::describe(*opcode).is_some());
    known.map(|&(name, opcode)| (opcode, Role::derive(name, opcode))).collect()
});

/// The role of a command that the firmware has.
pub(crate) fn of(opcode: Opcode) -> Option<&'static Role> {
    ROLES.get(&opcode)
}

/// Every kind of object that a command creates, in order.
pub(crate) fn kinds() -> Vec<&'static str> {
    let creating = ROLES.values().filter(|role| matches!(role.effect, Effect::Creates(..)));
    let mut kinds: Vec<_> = creating.map(|role| role.kind.as_str()).collect();
    kinds.sort_unstable();
    kinds.dedup();
    kinds
}

/// A group's id is unique only in its table, and a table that has groups cannot be destroyed.
fn followed_ids(fields: &Fields) -> Vec<(IdSpace, PlacedField)> {
    let ids =
        fields.numbers().into_iter().filter_map(|(_, field)| Some((field.id_space()?, field)));
    ids.filter(|(space, _)| *space != IdSpace::FlowGroupId).collect()
}

/// Where the output of `CREATE_NOUN` or `ALLOC_NOUN` has the new object.
fn creation(noun: &str) -> Option<(IdSpace, PlacedField)> {
    let &(_, opcode) = Opcode::NAMED.iter().find(|(_, opcode)| opcode.creates() == Some(noun))?;
    followed_ids(&CommandKind { opcode, register: None }.output()).first().copied()
}

impl Role {
    fn derive(name: &str, opcode: Opcode) -> Self {
        let ids = followed_ids(&CommandKind { opcode, register: None }.input());
        let noun = name.split_once('_').unwrap_or_default().1;
        let effect = match creation(noun) {
            Some((space, field)) if opcode.creates().is_some() => Effect::Creates(space, field),
            Some((space, _)) if opcode.frees().is_some() => {
                let named = ids.iter().find(|(other, _)| *other == space);
                named.map_or(Effect::None, |&(space, field)| Effect::Frees(space, field))
            }
            _ => Effect::None,
        };
        let kind = match noun {
            "RMP" | "XRC_SRQ" => "srq".into(),
            _ => noun.trim_end_matches("_CONTEXT").to_lowercase(),
        };
        Self { kind, effect, ids }
    }

    /// The field that names the object that the command is about, if it does not create one.
    pub fn subject(&self) -> Option<PlacedField> {
        let existing = self.ids.first().filter(|_| !matches!(self.effect, Effect::Creates(..)));
        existing.map(|(_, field)| *field)
    }

    /// Every object that an input names, the one that the command is about first.
    pub fn named(&self, opcode: Opcode, input: &[u8]) -> SmallVec<[Key; 8]> {
        let fields = self.ids.iter().filter_map(|&(space, field)| key(space, field, input));
        fields.chain(listed(opcode, input)).collect()
    }
}

pub(crate) fn key(space: IdSpace, field: PlacedField, message: &[u8]) -> Option<Key> {
    Some((space, field.read(message)?.try_into().ok()?))
}

/// The objects in the list that follows an input's fixed part.
fn listed(opcode: Opcode, input: &[u8]) -> Vec<Key> {
    fn items<T: Layout>(input: &[u8], start: usize) -> impl Iterator<Item = T> {
        input.get(start..).unwrap_or_default().chunks_exact(T::SIZE).map(T::from_prefix)
    }
    let queues = |start, context: Rqtc| {
        let entries = items::<RqNum>(input, start).take(context.rqt_actual_size().into());
        entries.map(|rq| (IdSpace::Qpn, rq.rq_num().0)).collect()
    };
    match opcode {
        Opcode::CREATE_RQT => {
            queues(CreateRqtIn::SIZE, CreateRqtIn::from_prefix(input).rqt_context())
        }
        Opcode::MODIFY_RQT => queues(ModifyRqtIn::SIZE, ModifyRqtIn::from_prefix(input).ctx()),
        Opcode::SET_FLOW_TABLE_ENTRY => {
            let context = SetFteIn::from_prefix(input).flow_context();
            let count = context.destination_list_size() as usize;
            let destinations = items::<DestFormatStruct>(input, SetFteIn::SIZE).take(count);
            let destinations = destinations.filter_map(|to| match to.destination_type() {
                DestinationType::FLOW_TABLE => Some((IdSpace::FlowTableId, to.destination_id())),
                DestinationType::TIR => Some((IdSpace::Tirn, to.destination_id())),
                _ => None,
            });
            let counters = items::<FlowCounterList>(input, SetFteIn::SIZE).skip(count);
            let counters = counters.take(context.flow_counter_list_size() as usize);
            let counters = counters.map(|item| (IdSpace::FlowCounterId, item.flow_counter_id().0));
            destinations.chain(counters).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_of_queues_names_as_many_as_its_actual_size() {
        let context = Rqtc::default().with_rqt_max_size(4).with_rqt_actual_size(2);
        let entries = [5, 6, 7, 8].map(u32::to_be_bytes);
        let input = [&CreateRqtIn::default().with_rqt_context(context).0, entries.as_flattened()];
        assert_eq!(
            listed(Opcode::CREATE_RQT, &input.concat()),
            [5, 6].map(|rq| (IdSpace::Qpn, rq))
        );
    }

    #[test]
    fn kinds_have_the_names_that_the_list_of_objects_gives_them() {
        let mut listed = crate::control::OBJECT_KINDS.to_vec();
        listed.retain(|kind| !["device_memory", "multicast_group", "sf"].contains(kind));
        assert_eq!(kinds(), listed);
    }
}
