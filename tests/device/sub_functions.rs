//! Sub-functions, from their allocation to their end.

use cxemu_emu::control::Request;
use cxemu_emu::{FunctionId, Scenario, Target};
use cxemu_ifc::*;

use crate::support::{
    Command, Connection, Device, Endpoint, Event, LEN, Result, Testbed, Work, assert_moved, refusal,
};

const FIRST: VportNumber = VportNumber(0x8000);
const SECOND: VportNumber = VportNumber(0x8001);

/// The physical function of a card that allows two sub-functions.
struct Parent(Device);

impl Parent {
    fn new() -> Result<Self> {
        Testbed::with_scenario(&Scenario { sfs: Some(2), ..Scenario::default() })?
            .probe(0)
            .map(Self)
    }

    /// These four commands have the function's id in the same place.
    fn run(&self, opcode: Opcode, id: VportNumber) -> Result<()> {
        self.0.run(&Command::new(opcode, AllocSfIn::default().with_function_id(id)))
    }

    /// Arms the event, and gives the sub-function its number.
    fn arm(&self, id: VportNumber, sfnum: u32) -> Result<()> {
        let context = VhcaStateContext::default().with_arm_change_event(true);
        let input = ModifyVhcaStateIn::default()
            .with_function_id(id)
            .with_vhca_state_field_select(Layout::all_declared())
            .with_vhca_state_context(context.with_sw_function_id(sfnum));
        self.0.run(&Command::new(Opcode::MODIFY_VHCA_STATE, input))
    }

    /// A sub-function's state, and the ids in the events since the last call.
    fn news(&self, id: VportNumber) -> Result<(VhcaState, Vec<u16>)> {
        let query = QueryVhcaStateIn::default().with_function_id(id);
        let reply: QueryVhcaStateOut =
            self.0.query(&Command::new(Opcode::QUERY_VHCA_STATE, query))?;
        let ids = self.0.take_events()?.into_iter().filter_map(|event| match event {
            Event::Other(eqe) => Some(eqe.function_id()),
            _ => None,
        });
        Ok((reply.vhca_state_context().vhca_state(), ids.collect()))
    }

    fn probe(&self, id: VportNumber) -> Result<Device> {
        Device::probe(self.0.testbed().function(FunctionId::new(0, 1 + (id.0 - FIRST.0) as u8))?)
    }

    fn add(&self, id: VportNumber, sfnum: u32) -> Result<Device> {
        self.run(Opcode::ALLOC_SF, id)?;
        self.arm(id, sfnum)?;
        self.run(Opcode::ENABLE_HCA, id)?;
        self.probe(id)
    }
}

#[test]
fn each_change_of_state_gives_one_event_to_a_parent_that_waits() -> Result<()> {
    let parent = Parent::new()?;
    let expect = |state| {
        parent.arm(SECOND, 7).unwrap();
        assert_eq!(parent.news(SECOND).unwrap(), (state, vec![SECOND.0]));
    };
    parent.run(Opcode::ALLOC_SF, SECOND)?;
    assert_eq!(parent.news(SECOND)?, (VhcaState::ALLOCATED, vec![]));
    expect(VhcaState::ALLOCATED);
    parent.run(Opcode::ENABLE_HCA, SECOND)?;
    expect(VhcaState::ACTIVE);
    let child = parent.probe(SECOND)?;
    expect(VhcaState::IN_USE);
    parent.run(Opcode::DISABLE_HCA, SECOND)?;
    expect(VhcaState::TEARDOWN_REQUEST);
    assert_eq!(refusal(parent.run(Opcode::DEALLOC_SF, SECOND)).0, Status::BAD_RESOURCE_STATE);
    child.teardown()?;
    expect(VhcaState::ALLOCATED);
    parent.run(Opcode::DEALLOC_SF, SECOND)?;
    expect(VhcaState::INVALID);
    Ok(())
}

#[test]
fn traffic_moves_only_its_own_representor_and_ends_with_the_sub_function() -> Result<()> {
    let parent = Parent::new()?;
    let (first, second) = (parent.add(FIRST, 88)?, parent.add(SECOND, 7)?);
    let (a, b) = Endpoint::pair(&first, &second, LEN, &Connection::default())?;
    a.run(Work::write(a.region.sge(0..64), b.region.remote(0)))?;
    for (vport, writes) in [(VportNumber(0), 0), (FIRST, 0), (SECOND, 1)] {
        assert_moved(&parent.0.representor_counters(vport)?, &[("rx_write_requests", writes)]);
    }
    let received = |sfnum| {
        let at = Target { sf: Some(sfnum), ..Target::card(0) };
        let counters = parent.0.testbed().emulator().control(Request::Counters { at });
        counters.ok().and_then(|counters| counters["rx_vport_rdma_unicast_bytes"].as_u64())
    };
    // 58 bytes of headers and ICRC, and an AETH or a RETH.
    assert_eq!([88, 7, 0].map(received), [Some(58 + 4), Some(58 + 16 + 64), None]);

    second.reset()?;
    parent.run(Opcode::DISABLE_HCA, SECOND)?;
    parent.run(Opcode::DEALLOC_SF, SECOND)?;
    assert_eq!(received(7), None);
    parent.add(SECOND, 7)?;
    assert_eq!(received(7), Some(0));
    Ok(())
}

#[test]
fn a_sub_function_runs_only_while_its_parent_lets_it() -> Result<()> {
    let parent = Parent::new()?;
    parent.run(Opcode::ALLOC_SF, FIRST)?;
    assert!(parent.probe(FIRST).is_err());
    let child = parent.add(SECOND, 1)?;
    parent.0.reset()?;
    assert!(child.alloc_pd().is_err());
    assert_eq!(child.testbed().emulator().function(child.id()).objects(), []);
    Ok(())
}

#[test]
fn commands_out_of_order_or_range_are_refused() -> Result<()> {
    let parent = Parent::new()?;
    parent.run(Opcode::ALLOC_SF, FIRST)?;
    for (opcode, id, status) in [
        (Opcode::ALLOC_SF, FIRST, Status::BAD_RESOURCE_STATE),
        (Opcode::ENABLE_HCA, SECOND, Status::BAD_RESOURCE_STATE),
        (Opcode::DEALLOC_SF, SECOND, Status::BAD_RESOURCE_STATE),
        (Opcode::ALLOC_SF, VportNumber(0x8002), Status::BAD_PARAMETER),
        (Opcode::ALLOC_SF, VportNumber(0), Status::BAD_PARAMETER),
        (Opcode::DISABLE_HCA, VportNumber(1), Status::BAD_PARAMETER),
    ] {
        assert_eq!(refusal(parent.run(opcode, id)).0, status, "{opcode} {id}");
    }
    Ok(())
}
