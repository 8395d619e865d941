//! The e-switch: VFs, the FDB and ACLs, and representors' counters.

use cxemu_emu::control::Request;
use cxemu_emu::{FunctionId, Scenario, Target};
use cxemu_ifc::*;

use crate::support::{
    ANY, Command, Connection, Device, Endpoint, Error, FlowAction, FlowCounter, FlowTable, LEN,
    RETRIES_EXCEEDED, Result, Testbed, Work, assert_moved, assert_works, card, control, counter,
    from_vport, inject, refusal, settle,
};

const VF0: VportNumber = VportNumber(1);
const VF1: VportNumber = VportNumber(2);
const VF2: VportNumber = VportNumber(3);
const UPLINK: VportNumber = VportNumber::UPLINK;

/// Card 0 with its three real VFs out of 300, and the physical function of card 1.
struct Rig {
    manager: Device,
    vfs: [Device; 3],
    far: Device,
}

impl Rig {
    fn new() -> Result<Self> {
        let scenario = Scenario { cards: 2, vfs: Some(300), ..Scenario::default() };
        let testbed = Testbed::with_scenario(&scenario)?;
        let probe = |index| Device::probe(testbed.function(FunctionId::new(0, index))?);
        Ok(Self {
            manager: probe(0)?,
            vfs: [probe(1)?, probe(2)?, probe(3)?],
            far: testbed.probe(1)?,
        })
    }

    /// The frames that card 0's port has sent and received.
    fn on_the_wire(&self) -> [u64; 2] {
        ["tx_packets_phy", "rx_packets_phy"]
            .map(|name| counter(self.manager.testbed(), Target::card(0), name))
    }

    /// A table whose rules each match one value under `mask`. Gives each rule's counter.
    fn table(
        &self,
        kind: FlowTableType,
        mask: FteMatchParam,
        rules: &[(FteMatchParam, FlowAction)],
    ) -> Result<(FlowTable, Vec<FlowCounter>)> {
        let table = self.manager.create_flow_table(kind, 0, 4)?;
        let (group, mut counters) = (table.create_group(0..16, mask)?, Vec::new());
        for (place, (value, action)) in (0..).zip(rules) {
            counters.push(self.manager.alloc_flow_counter()?);
            group.add_rule(place, *value, *action, counters.last())?;
        }
        Ok((table, counters))
    }

    /// An FDB that joins two vports and drops the rest.
    fn join(&self, a: VportNumber, b: VportNumber) -> Result<Vec<FlowCounter>> {
        let rules =
            [(from_vport(a), FlowAction::Switch(b)), (from_vport(b), FlowAction::Switch(a))];
        let (fdb, counters) =
            self.table(FlowTableType::FDB, from_vport(VportNumber(!0)), &rules)?;
        let rest = self.manager.create_flow_table(FlowTableType::FDB, 1, 0)?;
        rest.create_group(0..1, ANY)?.add_rule(0, ANY, FlowAction::Drop, None)?;
        fdb.set_miss(Some(&rest))?;
        fdb.set_root(true).map(|()| counters)
    }

    fn set_state(&self, vport: VportNumber, state: AdminState) -> Result<()> {
        let input = ModifyVportStateIn::default().with_other_vport(true).with_vport_number(vport);
        self.manager
            .run(&Command::new(Opcode::MODIFY_VPORT_STATE, input.with_admin_state(state)).op_mod(1))
    }

    /// Sets `length` bits of register C0 from `offset`.
    fn marking(&self, offset: u8, length: u8, data: u32) -> Result<ModifyHeaderId> {
        let set = SetActionIn::default().with_action_type(1).with_field(0x51);
        let set = set.with_offset(offset).with_length(length).with_data(data);
        let input = AllocModifyHeaderContextIn::default().with_num_of_actions(1);
        let input = input.with_table_type(FlowTableType::INGRESS_ACL);
        let alloc = Command::new(Opcode::ALLOC_MODIFY_HEADER_CONTEXT, input).tail(&set.0);
        Ok(self.manager.query::<AllocModifyHeaderContextOut>(&alloc)?.modify_header_id())
    }
}

fn marked(metadata: u32) -> FteMatchParam {
    ANY.with_misc_parameters_2(FteMatchSetMisc2::default().with_metadata_reg_c_0(metadata))
}

fn packets(counters: &[FlowCounter]) -> Vec<u64> {
    counters.iter().map(|counter| counter.read().unwrap()["packets"]).collect()
}

/// Sends a WRITE of three packets, and says whether it completed and its bytes arrived.
fn reaches(sender: &Device, receiver: &Device) -> Result<bool> {
    match assert_works(sender, receiver) {
        Err(Error::Work(RETRIES_EXCEEDED)) => Ok(false),
        other => other.map(|()| true),
    }
}

#[test]
fn a_card_has_no_eswitch_unless_it_is_asked_for() -> Result<()> {
    let device = card()?;
    let general: CmdHcaCap = device.capabilities(CapabilityType::GENERAL)?;
    assert!(!general.eswitch_manager() && !general.vport_group_manager() && !general.sf());
    assert_eq!(
        refusal(device.capabilities::<ESwitchCap>(CapabilityType::ESWITCH)).0,
        Status::BAD_OPERATION
    );
    assert_eq!(
        refusal(device.create_flow_table(FlowTableType::FDB, 0, 0)).0,
        Status::BAD_PARAMETER
    );
    assert_eq!(refusal(device.representor_counters(VportNumber(0))).0, Status::BAD_PARAMETER);
    Ok(())
}

#[test]
fn without_an_fdb_packets_go_by_their_address() -> Result<()> {
    let rig = Rig::new()?;
    assert_eq!(rig.vfs[0].config(2), 0x101e);
    assert!(reaches(&rig.vfs[0], &rig.vfs[1])? && reaches(&rig.manager, &rig.vfs[2])?);
    assert_eq!(rig.on_the_wire(), [0, 0]);
    assert!(reaches(&rig.far, &rig.vfs[1])?);
    assert_eq!(rig.on_the_wire(), [1, 3]);
    let received = |vf| {
        counter(
            rig.manager.testbed(),
            Target { vf: Some(vf), ..Target::card(0) },
            "rx_vport_rdma_unicast_packets",
        )
    };
    assert_eq!([0, 1, 2].map(received), [1, 6, 3]);
    Ok(())
}

#[test]
fn the_fdb_decides_between_vports_and_for_the_uplink() -> Result<()> {
    let rig = Rig::new()?;
    let counters = rig.join(VF0, VF1)?;
    assert!(reaches(&rig.vfs[0], &rig.vfs[1])?);
    assert_eq!(packets(&counters), [3, 1]);
    assert!(!reaches(&rig.vfs[2], &rig.vfs[1])? && !reaches(&rig.manager, &rig.far)?);
    assert_eq!(rig.on_the_wire(), [0, 0]);
    assert!(!reaches(&rig.far, &rig.manager)?);

    let counters = rig.join(UPLINK, VportNumber::EMBEDDED_CPU)?;
    assert!(reaches(&rig.far, &rig.manager)?);
    assert_eq!(packets(&counters), [3, 1]);
    Ok(())
}

#[test]
fn a_packet_passes_each_fault_site_once() -> Result<()> {
    for site in ["function=1 dir=tx", "function=2 dir=rx"] {
        let rig = Rig::new()?;
        inject(&rig.manager, &format!("packet card=0 {site} do=ecn"));
        assert!(reaches(&rig.vfs[0], &rig.vfs[1])?);
        assert_eq!(rig.manager.testbed().emulator().faults()[0].fired, 3, "{site}");
        assert_eq!(rig.vfs[1].counters()?["np_ecn_marked_roce_packets"], 3, "{site}");
    }
    Ok(())
}

#[test]
fn metadata_from_an_ingress_acl_reaches_the_fdb_and_on_request_the_manager() -> Result<()> {
    let rig = Rig::new()?;
    let marking = rig.marking(16, 16, 0xf_0005)?;
    let (acl, _) =
        rig.table(FlowTableType::INGRESS_ACL, ANY, &[(ANY, FlowAction::Mark(marking))])?;
    acl.guard(VF0)?;
    let (mask, value) = (marked(!0), marked(0x0005_0000));
    let to_manager = FlowAction::Switch(VportNumber::EMBEDDED_CPU);
    let (fdb, switched) = rig.table(FlowTableType::FDB, mask, &[(value, to_manager)])?;
    fdb.set_root(true)?;
    let rules = [(marked(0), FlowAction::Drop), (value, FlowAction::Drop)];
    let (receive, received) = rig.table(FlowTableType::NIC_RX, mask, &rules)?;
    receive.set_root(true)?;

    // The manager has no such GID, so these are Ethernet frames to it.
    let send = || -> Result<()> {
        let (a, b) = Endpoint::pair(&rig.vfs[0], &rig.vfs[1], LEN, &Connection::default())?;
        a.qp.post(Work::write(a.region.sge(0..64), b.region.remote(0)))?;
        settle(&rig.manager)?;
        a.qp.destroy()
    };
    send()?;
    let passing = ModifyEswVportContextIn::default()
        .with_field_select(EswVportContextFieldsSelect::default().with_fdb_to_vport_reg_c_id(true))
        .with_esw_vport_context(EswVportContext::default().with_fdb_to_vport_reg_c_id(1));
    rig.manager.run(&Command::new(Opcode::MODIFY_ESW_VPORT_CONTEXT, passing))?;
    send()?;
    assert!(reaches(&rig.vfs[2], &rig.vfs[1])?);
    assert_eq!((packets(&switched), packets(&received)), (vec![2], vec![1, 1]));

    let free = DeallocModifyHeaderContextIn::default().with_modify_header_id(marking);
    let freed = rig.manager.run(&Command::new(Opcode::DEALLOC_MODIFY_HEADER_CONTEXT, free));
    assert_eq!(refusal(freed).0, Status::BAD_RESOURCE_STATE);
    Ok(())
}

#[test]
fn an_acl_guards_only_its_own_vport() -> Result<()> {
    for (kind, vport) in [(FlowTableType::INGRESS_ACL, VF0), (FlowTableType::EGRESS_ACL, VF1)] {
        let rig = Rig::new()?;
        let (acl, _) = rig.table(kind, ANY, &[(ANY, FlowAction::Drop)])?;
        acl.guard(vport)?;
        assert!(!reaches(&rig.vfs[0], &rig.vfs[1])?, "{kind}");
        assert_eq!(rig.vfs[1].counters()?["rx_write_requests"], 0, "{kind}");
        assert!(reaches(&rig.vfs[2], &rig.far)?, "{kind}");
    }
    Ok(())
}

#[test]
fn an_egress_acl_diverts_a_packet_once() -> Result<()> {
    let rig = Rig::new()?;
    let rules = [(from_vport(VF0), FlowAction::Switch(VF2))];
    rig.table(FlowTableType::FDB, from_vport(VportNumber(!0)), &rules)?.0.set_root(true)?;
    for (vport, other) in [(VF2, VF1), (VF1, VF2)] {
        let (acl, _) =
            rig.table(FlowTableType::EGRESS_ACL, ANY, &[(ANY, FlowAction::Switch(other))])?;
        acl.guard(vport)?;
    }
    assert!(reaches(&rig.vfs[0], &rig.vfs[1])?);
    Ok(())
}

#[test]
fn a_vfs_link_follows_its_manager_and_the_cable() -> Result<()> {
    let rig = Rig::new()?;
    rig.set_state(VF0, AdminState::UP)?;
    rig.set_state(VF1, AdminState::DOWN)?;
    let links = || rig.vfs.each_ref().map(|vf| vf.has_carrier().unwrap());
    assert_eq!(links(), [true, false, true]);
    assert!(!reaches(&rig.vfs[0], &rig.vfs[1])? && !reaches(&rig.vfs[1], &rig.far)?);
    control(rig.manager.testbed(), Request::Link { at: Target::card(0), up: false });
    assert_eq!(links(), [true, false, false]);
    assert!(reaches(&rig.vfs[0], &rig.manager)?);
    Ok(())
}

#[test]
fn a_representor_sums_the_sets_of_its_own_vport() -> Result<()> {
    let rig = Rig::new()?;
    let (a, b) = Endpoint::pair(&rig.vfs[0], &rig.vfs[1], LEN, &Connection::default())?;
    let write = || a.run(Work::write(a.region.sge(0..64), b.region.remote(0)));
    write()?;
    let bound = rig.vfs[1].alloc_counter_set()?;
    b.qp.bind_counters(bound.id())?;
    write()?;
    write()?;
    assert_eq!(bound.read()?["rx_write_requests"], 2);
    let read = |vport| rig.manager.representor_counters(VportNumber(vport));
    for vport in (0..=300).chain([0xfffe]) {
        assert_moved(&read(vport)?, &[("rx_write_requests", if vport == 2 { 3 } else { 0 })]);
    }
    bound.dealloc()?;
    assert_moved(&read(2)?, &[("rx_write_requests", 3)]);
    Ok(())
}

#[test]
fn a_scenario_can_withhold_representor_counters() -> Result<()> {
    let scenario = Scenario { vfs: Some(0), representor_counters: false, ..Scenario::default() };
    let manager = Testbed::with_scenario(&scenario)?.probe(0)?;
    let general: CmdHcaCap = manager.capabilities(CapabilityType::GENERAL)?;
    assert!(general.eswitch_manager());
    assert!(!general.q_counter_other_vport() && !general.q_counter_aggregation());
    assert_eq!(refusal(manager.representor_counters(VportNumber(0))).0, Status::BAD_PARAMETER);
    Ok(())
}

#[test]
fn an_address_from_the_manager_outlasts_the_vfs_driver() -> Result<()> {
    let rig = Rig::new()?;
    let address = MacAddressLayout::default().with_mac_addr_47_32(0x0200).with_mac_addr_31_0(7);
    let input = ModifyNicVportContextIn::default()
        .with_other_vport(true)
        .with_vport_number(VF1)
        .with_field_select(ModifyNicVportFieldSelect::default().with_permanent_address(true))
        .with_nic_vport_context(NicVportContext::default().with_permanent_address(address));
    let modify = Command::new(Opcode::MODIFY_NIC_VPORT_CONTEXT, input);
    assert_eq!(refusal(rig.vfs[0].run(&modify)).0, Status::BAD_PARAMETER);
    rig.manager.run(&modify)?;
    rig.vfs[1].teardown()?;
    let again = Device::probe(rig.manager.testbed().function(FunctionId::new(0, 2))?)?;
    assert_eq!(again.mac().0, [2, 0, 0, 0, 0, 7]);
    Ok(())
}

#[test]
fn what_the_eswitch_lacks_is_refused() -> Result<()> {
    let rig = Rig::new()?;
    let (beyond, fdb) = (VportNumber(301), FlowTableType::FDB);
    let mark = FlowAction::Mark(rig.marking(0, 0, 1)?);
    let refused = [
        rig.manager.representor_counters(beyond).map(drop),
        rig.manager.representor_counters(UPLINK).map(drop),
        rig.vfs[0].representor_counters(VF1).map(drop),
        rig.vfs[0].create_flow_table(fdb, 0, 0).map(drop),
        rig.set_state(beyond, AdminState::UP),
        rig.set_state(VF0, AdminState(3)),
        rig.marking(17, 16, 0).map(drop),
        rig.marking(1, 0, 0).map(drop),
        rig.table(fdb, ANY, &[(ANY, FlowAction::Switch(beyond))]).map(drop),
        rig.table(fdb, ANY, &[(ANY, mark)]).map(drop),
        rig.table(FlowTableType::NIC_RX, ANY, &[(ANY, FlowAction::Switch(VF0))]).map(drop),
        rig.manager.create_flow_table(FlowTableType::INGRESS_ACL, 0, 0)?.guard(beyond),
        rig.manager.create_flow_table(fdb, 0, 0)?.guard(VF0),
    ];
    for (case, result) in refused.into_iter().enumerate() {
        assert_eq!(refusal(result).0, Status::BAD_PARAMETER, "case {case}");
    }
    let at = Target { vf: Some(3), ..Target::card(0) };
    let refused = rig.manager.testbed().emulator().control(Request::Objects { at });
    assert!(refused.unwrap_err().to_string().contains("no VF 3"));
    Ok(())
}
