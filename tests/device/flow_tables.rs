//! The flow table commands, sent through the command queue.

use cxemu_ifc::*;

use crate::support::{ANY, Command, FlowAction, Result, card, refusal};

const RX: FlowTableType = FlowTableType::NIC_RX;

#[test]
fn bad_masks_and_values_get_the_syndromes_of_a_real_card() -> Result<()> {
    let device = card()?;
    let table = device.create_flow_table(RX, 0, 7)?;
    let create_group = |sections, mask| {
        let input = CreateFlowGroupIn::default().with_table_id(table.id());
        let input = input.with_match_criteria_enable(sections).with_match_criteria(mask);
        refusal(device.run(&Command::new(Opcode::CREATE_FLOW_GROUP, input)))
    };
    assert_eq!(create_group(1, ANY), (Status::BAD_PARAMETER, 0x7e1580));
    let mut inner_source_mac = ANY;
    inner_source_mac.0[128] = 0xff;
    assert_eq!(create_group(0, inner_source_mac), (Status::BAD_PARAMETER, 0x17faa8));

    let value = ANY.with_outer_headers(FteMatchSetLyr24::default().with_ethertype(0x0800));
    let added = table.create_group(0..1, ANY)?.add_rule(0, value, FlowAction::Drop, None);
    assert_eq!(refusal(added), (Status::BAD_PARAMETER, 0x3ad328));
    Ok(())
}

#[test]
fn an_entry_holds_its_tir_and_counter_until_it_is_modified() -> Result<()> {
    let device = card()?;
    let create_tir = || device.create_tir(device.alloc_transport_domain()?, &[], Tirc::default());
    let (old, new) = (create_tir()?, create_tir()?);
    let destroy = |tirn| {
        device.run(&Command::new(Opcode::DESTROY_TIR, DestroyTirIn::default().with_tirn(tirn)))
    };
    let (table, counter) = (device.create_flow_table(RX, 0, 7)?, device.alloc_flow_counter()?);
    let group = table.create_group(0..8, ANY)?;
    group.add_rule(3, ANY, FlowAction::Deliver(old), Some(&counter))?;
    assert_eq!(refusal(destroy(old)).0, Status::BAD_RESOURCE_STATE);

    let context = FlowContext::default().with_destination_list_size(1);
    let input = SetFteIn::default().with_table_id(table.id()).with_flow_index(3);
    let input = input.with_flow_context(context).with_modify_enable_mask(1 << 2);
    let modify = Command::new(Opcode::SET_FLOW_TABLE_ENTRY, input).op_mod(1);
    assert_eq!(refusal(device.run(&modify)).0, Status::BAD_INPUT_LENGTH);
    let destination = DestFormatStruct::default().with_destination_type(DestinationType::TIR);
    device.run(&modify.tail(&destination.with_destination_id(new.0).0))?;
    destroy(old)?;
    assert_eq!(refusal(destroy(new)).0, Status::BAD_RESOURCE_STATE);
    assert_eq!(refusal(counter.dealloc()).0, Status::BAD_RESOURCE_STATE);
    let to_destroyed = group.add_rule(4, ANY, FlowAction::Deliver(old), None);
    assert_eq!(refusal(to_destroyed).0, Status::BAD_RESOURCE);

    group.delete_rule(3)?;
    destroy(new)?;
    counter.dealloc()
}

#[test]
fn tables_with_features_that_are_not_advertised_are_refused() -> Result<()> {
    let device = card()?;
    let context = FlowTableContext::default();
    let plain = CreateFlowTableIn::default();
    for input in [
        plain.with_other_vport(true),
        plain.with_table_type(FlowTableType(4)),
        plain.with_flow_table_context(context.with_sw_owner(true)),
        plain.with_flow_table_context(context.with_termination_table(true)),
        plain.with_flow_table_context(context.with_table_miss_action(MissAction(2))),
        plain.with_flow_table_context(context.with_log_size(23)),
    ] {
        let created = device.run(&Command::new(Opcode::CREATE_FLOW_TABLE, input));
        assert_eq!(refusal(created).0, Status::BAD_PARAMETER, "{input:?}");
    }
    device.run(&Command::new(Opcode::CREATE_FLOW_TABLE, plain))
}
