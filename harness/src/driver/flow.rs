//! Flow tables, their groups and their rules.

use std::ops::Range;

use cxemu_ifc::*;

use super::{Command, FlowCounter, Hca, Result};

const OUTER_HEADERS: u8 = 1;
const MISC_PARAMETERS: u8 = 2;
const MISC_PARAMETERS_2: u8 = 8;
const MISS_TABLE: u16 = 1;
const DISCONNECT_ROOT: u16 = 1;

/// What a rule does with the packets that it matches.
#[derive(Clone, Copy)]
pub enum FlowAction<'a> {
    Allow,
    Drop,
    /// Goes on in a table of a higher level.
    Jump(&'a FlowTable),
    /// Hands the packet to a TIR.
    Deliver(Tirn),
    /// Sends the packet to a vport of the e-switch.
    Switch(VportNumber),
    /// Sends it to a vport of the e-switch whose manager has this `vhca_id`.
    SwitchOn(u16, VportNumber),
    /// Allows the packet, with its metadata changed.
    Mark(ModifyHeaderId),
}

/// A flow table.
#[derive(Clone)]
pub struct FlowTable {
    hca: Hca,
    kind: FlowTableType,
    id: FlowTableId,
}

/// Places of a flow table whose rules share a mask.
#[derive(Clone)]
pub struct FlowGroup {
    table: FlowTable,
    id: FlowGroupId,
}

impl Hca {
    /// Creates a table with 2^`log_size` places. It sees no packet until something leads to it.
    pub fn create_flow_table(
        &self,
        kind: FlowTableType,
        level: u8,
        log_size: u8,
    ) -> Result<FlowTable> {
        let context = FlowTableContext::default().with_level(level).with_log_size(log_size);
        let input = CreateFlowTableIn::default().with_table_type(kind);
        let create =
            Command::new(Opcode::CREATE_FLOW_TABLE, input.with_flow_table_context(context));
        let id = self.query::<CreateFlowTableOut>(&create)?.table_id();
        Ok(FlowTable { hca: self.clone(), kind, id })
    }
}

impl FlowTable {
    /// The table's number.
    pub fn id(&self) -> FlowTableId {
        self.id
    }

    /// Makes this the first table that packets of its type meet, or with `false` leaves none.
    pub fn set_root(&self, root: bool) -> Result<()> {
        let input = SetFlowTableRootIn::default().with_table_type(self.kind).with_table_id(self.id);
        let op_mod = if root { 0 } else { DISCONNECT_ROOT };
        self.hca.run(&Command::new(Opcode::SET_FLOW_TABLE_ROOT, input).op_mod(op_mod))
    }

    /// Makes this ACL the first table of its type for a vport.
    pub fn guard(&self, vport: VportNumber) -> Result<()> {
        let input = SetFlowTableRootIn::default().with_table_type(self.kind).with_table_id(self.id);
        let input = input.with_other_vport(true).with_vport_number(vport);
        self.hca.run(&Command::new(Opcode::SET_FLOW_TABLE_ROOT, input))
    }

    /// Chooses the table in which packets that match no rule go on.
    pub fn set_miss(&self, next: Option<&FlowTable>) -> Result<()> {
        let context = FlowTableContext::default();
        let context = next.map_or(context, |next| {
            context.with_table_miss_action(MissAction::FORWARD).with_table_miss_id(next.id)
        });
        let input = ModifyFlowTableIn::default()
            .with_modify_field_select(MISS_TABLE)
            .with_table_type(self.kind)
            .with_table_id(self.id)
            .with_flow_table_context(context);
        self.hca.run(&Command::new(Opcode::MODIFY_FLOW_TABLE, input))
    }

    /// Gives `places` to rules that compare the bits of `mask`.
    pub fn create_group(&self, places: Range<u32>, mask: FteMatchParam) -> Result<FlowGroup> {
        let outer = u8::from(mask.outer_headers() != Default::default()) * OUTER_HEADERS;
        let misc = u8::from(mask.misc_parameters() != Default::default()) * MISC_PARAMETERS;
        let metadata = u8::from(mask.misc_parameters_2() != Default::default()) * MISC_PARAMETERS_2;
        let input = CreateFlowGroupIn::default()
            .with_table_type(self.kind)
            .with_table_id(self.id)
            .with_start_flow_index(places.start)
            .with_end_flow_index(places.end.wrapping_sub(1))
            .with_match_criteria_enable(outer | misc | metadata)
            .with_match_criteria(mask);
        let create = Command::new(Opcode::CREATE_FLOW_GROUP, input);
        let id = self.hca.query::<CreateFlowGroupOut>(&create)?.group_id();
        Ok(FlowGroup { table: self.clone(), id })
    }

    /// Destroys the table.
    pub fn destroy(&self) -> Result<()> {
        let input = DestroyFlowTableIn::default().with_table_type(self.kind).with_table_id(self.id);
        self.hca.run(&Command::new(Opcode::DESTROY_FLOW_TABLE, input))
    }
}

impl FlowGroup {
    /// Puts a rule at one of the group's places.
    pub fn add_rule(
        &self,
        place: u32,
        value: FteMatchParam,
        action: FlowAction,
        counter: Option<&FlowCounter>,
    ) -> Result<()> {
        let forward = |kind, id| {
            let destination = DestFormatStruct::default().with_destination_type(kind);
            (FlowActions::FORWARD, Some(destination.with_destination_id(id)))
        };
        let (mut actions, destination) = match action {
            FlowAction::Allow => (FlowActions::ALLOW, None),
            FlowAction::Drop => (FlowActions::DROP, None),
            FlowAction::Jump(table) => forward(DestinationType::FLOW_TABLE, table.id.0),
            FlowAction::Deliver(tirn) => forward(DestinationType::TIR, tirn.0),
            FlowAction::Switch(vport) => forward(DestinationType::VPORT, vport.0.into()),
            FlowAction::SwitchOn(eswitch, vport) => {
                let (actions, destination) = forward(DestinationType::VPORT, vport.0.into());
                let owned = |it: DestFormatStruct| {
                    it.with_destination_eswitch_owner_vhca_id_valid(true)
                        .with_destination_eswitch_owner_vhca_id(eswitch)
                };
                (actions, destination.map(owned))
            }
            FlowAction::Mark(_) => (FlowActions::ALLOW | FlowActions::MODIFY_HEADER, None),
        };
        let destination = destination.map(|it| it.0);
        let marking = if let FlowAction::Mark(id) = action { id } else { Default::default() };
        actions.set(FlowActions::COUNT, counter.is_some());
        let counter = counter.map(|it| FlowCounterList::default().with_flow_counter_id(it.id()).0);
        let context = FlowContext::default()
            .with_group_id(self.id)
            .with_action(actions.bits())
            .with_modify_header_id(marking)
            .with_destination_list_size(destination.is_some().into())
            .with_flow_counter_list_size(counter.is_some().into())
            .with_match_value(value);
        let input = SetFteIn::default()
            .with_table_type(self.table.kind)
            .with_table_id(self.table.id)
            .with_flow_index(place)
            .with_flow_context(context);
        let lists: Vec<u8> = destination.into_iter().chain(counter).flatten().collect();
        self.table.hca.run(&Command::new(Opcode::SET_FLOW_TABLE_ENTRY, input).tail(&lists))
    }

    /// Deletes the rule at a place.
    pub fn delete_rule(&self, place: u32) -> Result<()> {
        let input = DeleteFteIn::default().with_table_type(self.table.kind);
        let input = input.with_table_id(self.table.id).with_flow_index(place);
        self.table.hca.run(&Command::new(Opcode::DELETE_FLOW_TABLE_ENTRY, input))
    }

    /// Destroys the group.
    pub fn destroy(&self) -> Result<()> {
        let input = DestroyFlowGroupIn::default().with_table_type(self.table.kind);
        let input = input.with_table_id(self.table.id).with_group_id(self.id);
        self.table.hca.run(&Command::new(Opcode::DESTROY_FLOW_GROUP, input))
    }
}
