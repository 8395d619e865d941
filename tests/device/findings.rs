//! A driver that is wrong on purpose, and one that only a fault makes look so.

use cxemu_emu::{Finding, FindingKind, Scenario};
use cxemu_ifc::{DestroyQpIn, FlowTableType};

use crate::support::*;

/// Each finding's kind and object, and the commands that created and freed the object.
fn findings(hca: &Hca) -> Vec<String> {
    let describe = |finding: &Finding| {
        let commands = [&finding.created_by, &finding.freed_by].into_iter().flatten();
        let words =
            finding.object.iter().map(ToString::to_string).chain(commands.map(|by| by.op.clone()));
        format!("{}: {}", finding.kind, words.collect::<Vec<_>>().join(", "))
    };
    hca.testbed().emulator().findings().iter().map(describe).collect()
}

const NONE: [&str; 0] = [];

fn destroy(end: &Endpoint) -> [Result<()>; 4] {
    [end.qp.destroy(), end.region.destroy(), end.cq.destroy(), end.pd.dealloc()]
}

fn write(a: &Endpoint, b: &Endpoint) -> Result<()> {
    a.run(Work::write(a.region.sge(0..8), b.region.remote(0))).map(drop)
}

#[test]
fn a_driver_that_frees_everything_has_none() -> Result<()> {
    let (a, b) = pair()?;
    write(&a, &b)?;
    destroy(&a).into_iter().collect::<Result<()>>()?;
    a.device.teardown()?;
    assert_eq!(findings(&a.device), NONE);
    Ok(())
}

#[test]
fn objects_that_outlive_the_driver_have_leaked() -> Result<()> {
    let device = card()?;
    let (set, pd) = (device.alloc_counter_set()?, device.alloc_pd()?);
    let key = pd.create_physical_key(Access::LOCAL_WRITE)?;
    refusal(pd.dealloc());
    device.teardown()?;
    let expected = [
        format!("leak: q_counter {}, ALLOC_Q_COUNTER", set.id().0),
        format!("leak: pd {}, ALLOC_PD", pd.number().0),
        format!("leak: mkey {}, CREATE_MKEY", key.value().index().0),
    ];
    assert_eq!(findings(&device), expected);
    let message = device.testbed().emulator().findings()[1].message.clone();
    assert!(
        message.contains("alive at TEARDOWN_HCA #") && message.contains("; DEALLOC_PD #"),
        "{message}"
    );
    Ok(())
}

#[test]
fn a_finding_names_commands_by_their_numbers_in_the_trace() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let scenario = Scenario { trace: Some(file.path().into()), ..Scenario::default() };
    let device = Testbed::with_scenario(&scenario)?.probe(0)?;
    let pd = device.alloc_pd()?;
    pd.dealloc()?;
    refusal(pd.dealloc());
    let mut emulator = device.testbed().emulator();
    emulator.flush_files();
    let trace = std::fs::read_to_string(file).unwrap();
    let lines = trace.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let [again, freed, created] =
        [0, 1, 2].map(|back| lines.clone().nth_back(back).unwrap()["number"].clone());
    let expected = format!(
        "card 0: double_free: pd {}, created by ALLOC_PD #{created} and freed by DEALLOC_PD #{freed}, \
         was freed again by DEALLOC_PD #{again}",
        pd.number().0
    );
    assert_eq!(emulator.findings()[0].to_string(), expected);
    Ok(())
}

#[test]
fn pages_that_are_not_taken_back_have_leaked() -> Result<()> {
    let device = card()?;
    device.run(&Command::bare(Opcode::DISABLE_HCA)).unwrap_err();
    let emulator = device.testbed().emulator();
    let leak = emulator.findings().last().unwrap();
    assert_eq!(leak.kind, FindingKind::PageLeak);
    assert!(leak.message.starts_with("128 pages, last moved by MANAGE_PAGES"), "{leak}");
    Ok(())
}

#[test]
fn a_freed_object_cannot_be_used_or_freed_again() -> Result<()> {
    let device = card()?;
    let end = Endpoint::new(&device, ServiceType::RC, 64)?;
    destroy(&end).into_iter().collect::<Result<()>>()?;
    for _ in 0..2 {
        refusal(end.qp.query());
        refusal(end.pd.create_physical_key(Access::LOCAL_WRITE));
        refusal(end.cq.destroy());
    }
    let expected = [
        format!("use_after_free: qp {}, CREATE_QP, DESTROY_QP", end.qp.number().0),
        format!("use_after_free: pd {}, ALLOC_PD, DEALLOC_PD", end.pd.number().0),
        format!("double_free: cq {}, CREATE_CQ, DESTROY_CQ", end.cq.number().0),
    ];
    assert_eq!(findings(&device), expected);
    Ok(())
}

#[test]
fn a_rule_cannot_count_into_a_freed_flow_counter() -> Result<()> {
    let device = card()?;
    let table = device.create_flow_table(FlowTableType::RDMA_RX, 1, 4)?;
    let (group, counter) = (table.create_group(0..1, ANY)?, device.alloc_flow_counter()?);
    counter.dealloc()?;
    refusal(group.add_rule(0, ANY, FlowAction::Allow, Some(&counter)));
    let expected = format!(
        "use_after_free: flow_counter {}, ALLOC_FLOW_COUNTER, DEALLOC_FLOW_COUNTER",
        counter.id().0
    );
    assert_eq!(findings(&device), [expected]);
    Ok(())
}

#[test]
fn a_user_contexts_mistake_and_an_id_that_never_was_are_none() -> Result<()> {
    let device = card()?;
    let end = Endpoint::new(&device, ServiceType::RC, 64)?;
    end.qp.destroy()?;
    let destroy = |qpn| Command::new(Opcode::DESTROY_QP, DestroyQpIn::default().with_qpn(qpn));
    refusal(device.run(&destroy(end.qp.number()).uid(5)));
    refusal(device.run(&destroy(Qpn(0x7777))));
    assert_eq!(findings(&device), NONE);
    Ok(())
}

#[test]
fn a_qp_that_goes_on_counting_into_a_freed_set_is_found_unless_it_ends_at_once() -> Result<()> {
    for (seconds_until_its_end, found) in [(1, false), (3, true)] {
        let (a, b) = pair()?;
        let set = b.device.alloc_counter_set()?;
        b.qp.bind_counters(set.id())?;
        set.dealloc()?;
        assert_eq!(findings(&b.device), NONE);
        write(&a, &b)?;
        let finding = format!(
            "freed_counter_set: q_counter {}, ALLOC_Q_COUNTER, DEALLOC_Q_COUNTER",
            set.id().0
        );
        assert_eq!(findings(&b.device), [finding]);
        b.device.testbed().run_for(Duration::from_secs(seconds_until_its_end))?;
        b.qp.reset()?;
        assert_eq!(findings(&b.device).len(), usize::from(found));
    }
    Ok(())
}

#[test]
fn dma_outside_memory_is_laid_to_the_object_that_led_there() -> Result<()> {
    const NOWHERE: u64 = 0x1000;
    let (a, _b) = pair()?;
    let key = a.pd.create_physical_key(Access::LOCAL_WRITE)?;
    let stray = Sge { address: NOWHERE, ..key.sge(0..8) };
    assert_eq!(failure_of(&a, Work::send(stray)), UNREADABLE_MEMORY);
    assert_eq!(findings(&a.device), [format!("stray_dma: qp {}, CREATE_QP", a.qp.number().0)]);
    assert!(a.device.testbed().emulator().findings()[0].message.ends_with("at 0x1000"));
    Ok(())
}

#[test]
fn what_a_fault_kept_from_being_freed_is_excused_with_all_that_it_holds() -> Result<()> {
    for action in ["fail", "reject", "hang"] {
        for tries_the_rest in [true, false] {
            let device = card()?;
            let end = Endpoint::new(&device, ServiceType::RC, 64)?;
            let forgotten = device.alloc_pd()?;
            inject(&device, &format!("cmd op=DESTROY_QP count=1 do={action}"));
            end.qp.destroy().unwrap_err();
            end.region.destroy()?;
            if tries_the_rest {
                refusal(end.cq.destroy());
                refusal(end.pd.dealloc());
            }
            device.run(&Command::bare(Opcode::TEARDOWN_HCA)).unwrap_err();
            let leaked = |kind, id| {
                findings(&device).iter().any(|f| f.starts_with(&format!("leak: {kind} {id},")))
            };
            let of_the_end =
                [("qp", end.qp.number().0), ("cq", end.cq.number().0), ("pd", end.pd.number().0)];
            assert_eq!(of_the_end.map(|(kind, id)| leaked(kind, id)), [false; 3], "{action}");
            assert!(leaked("pd", forgotten.number().0), "{action}");
        }
    }
    Ok(())
}

#[test]
fn an_object_whose_creation_the_driver_never_learnt_of_is_excused() -> Result<()> {
    for action in ["delay ms=61000", "alter field=pd value=9"] {
        let device = card()?;
        inject(&device, &format!("cmd op=ALLOC_PD count=1 do={action}"));
        device.alloc_pd()?;
        device.teardown()?;
        assert_eq!(findings(&device), NONE, "{action}");
    }
    Ok(())
}

#[test]
fn a_set_is_excused_when_a_fault_kept_its_qp_from_leaving_it() -> Result<()> {
    let (a, b) = pair()?;
    let set = b.device.alloc_counter_set()?;
    b.qp.bind_counters(set.id())?;
    inject(&b.device, "cmd op=RTS2RTS_QP do=fail");
    refusal(b.qp.unbind_counters());
    set.dealloc()?;
    write(&a, &b)?;
    assert_eq!(findings(&b.device), NONE);
    Ok(())
}

#[test]
fn a_reset_forgives_everything() -> Result<()> {
    let (a, _b) = pair()?;
    a.device.reset()?;
    a.device.testbed().probe(0)?.teardown()?;
    assert_eq!(findings(&a.device), NONE);
    Ok(())
}
