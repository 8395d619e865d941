//! Fault rules, the trace and control requests, with a driver at work.

use cxemu_emu::control::Request;
use cxemu_emu::{Rule, Scenario, Target};
use cxemu_ifc::{AllocPdOut, Layout, ReplyHeader};
use serde_json::{Value, json};

use crate::support::*;

fn nop() -> Command {
    Command::bare(Opcode::NOP)
}

fn pds(device: &Device) -> usize {
    count_objects(device.testbed(), "pd")
}

#[test]
fn a_failed_command_is_not_executed() -> Result<()> {
    let device = card()?;
    let before = pds(&device);
    inject(&device, "cmd op=ALLOC_PD nth=2 do=fail status=LIMITS_EXCEEDED syndrome=0x1234");
    device.alloc_pd()?;
    assert_eq!(refusal(device.alloc_pd()), (Status(0x08), 0x1234));
    device.alloc_pd()?;
    assert_eq!(pds(&device), before + 2);
    Ok(())
}

#[test]
fn a_delayed_command_holds_up_no_other() -> Result<()> {
    let device = card()?;
    inject(&device, "cmd op=NOP do=delay ms=500");
    let start = device.testbed().now();
    let slow = device.submit(&nop(), ReplyHeader::SIZE)?;
    device.alloc_pd()?;
    assert_eq!(device.testbed().now(), start);
    device.collect(slow)?;
    assert_eq!(device.testbed().now() - start, Duration::from_millis(500));
    Ok(())
}

#[test]
fn a_delayed_command_does_not_outlive_a_reset() -> Result<()> {
    let device = card()?;
    let before = pds(&device);
    inject(&device, "cmd op=ALLOC_PD count=1 do=delay ms=60000");
    let _abandoned = device.submit(&Command::bare(Opcode::ALLOC_PD), AllocPdOut::SIZE)?;
    settle(&device)?;
    device.reset()?;
    let device = device.testbed().probe(0)?;
    device.testbed().run_until_idle()?;
    assert_eq!(pds(&device), before);
    Ok(())
}

#[test]
fn a_hung_command_never_ends_and_holds_up_no_other() -> Result<()> {
    let device = card()?;
    inject(&device, "cmd op=NOP count=1 do=hang");
    assert!(matches!(device.run(&nop()), Err(Error::Stalled(_))));
    device.run(&nop())
}

#[test]
fn a_lost_interrupt_leaves_the_command_done() -> Result<()> {
    let device = card()?;
    let before = pds(&device);
    inject(&device, "cmd op=ALLOC_PD do=lose_interrupt");
    assert!(matches!(device.alloc_pd(), Err(Error::Stalled(_))));
    assert_eq!(pds(&device), before + 1);
    Ok(())
}

#[test]
fn a_reply_field_is_altered() -> Result<()> {
    let device = card()?;
    inject(&device, "cmd op=ALLOC_PD do=alter field=pd value=0xabcdef");
    assert_eq!(device.alloc_pd()?.number().0, 0xab_cdef);
    Ok(())
}

#[test]
fn packet_rules_act_on_the_wire_and_in_loopback_alike() -> Result<()> {
    for (action, counter, count) in [
        ("drop", "packet_seq_err", 1),
        // The late packet fills the gap, and the one that passed it was discarded: a second gap.
        ("reorder", "packet_seq_err", 2),
        ("delay us=5", "packet_seq_err", 1),
        ("duplicate", "duplicate_request", 1),
    ] {
        for (last_card, dir) in [(0, "tx"), (0, "rx"), (1, "tx"), (1, "rx")] {
            let (left, right) = cards()?;
            let peer = [&left, &right][last_card];
            let (a, b) = Endpoint::pair(&left, peer, LEN, &Connection::default())?;
            let sent = fill(a.region.buffer(), 1);
            let rule = format!("packet dir={dir} opcode=RDMA_WRITE_MIDDLE nth=5 do={action}");
            inject(&left, &rule);
            a.run(Work::write(a.region.sge(0..LEN), b.region.remote(0)))?;
            assert_bytes(&bytes(&b, 0..LEN), &sent, &rule);
            let counting = if counter == "packet_seq_err" { &left } else { peer };
            assert_eq!(counting.counters()?[counter], count, "{rule}, to card {last_card}");
        }
    }
    Ok(())
}

#[test]
fn a_dropped_packet_was_sent_and_never_received() -> Result<()> {
    for dir in ["tx", "rx"] {
        let (a, b) = pair()?;
        inject(&a.device, &format!("packet dir={dir} opcode=RDMA_WRITE_MIDDLE count=3 do=drop"));
        a.run(Work::write(a.region.sge(0..LEN), b.region.remote(0)))?;
        let count = |card, name| counter(a.device.testbed(), Target::card(card), name);
        assert_eq!(count(0, "tx_packets_phy"), count(1, "rx_packets_phy") + 3);
    }
    Ok(())
}

#[test]
fn pulling_the_cable_takes_only_that_cards_carrier() -> Result<()> {
    let (left, right) = cards()?;
    for up in [false, true] {
        control(left.testbed(), Request::Link { at: Target::card(1), up });
        assert_eq!((left.has_carrier()?, right.has_carrier()?), (true, up));
    }
    Ok(())
}

/// The trace of a run in which random rules move the commands in time and fail some.
fn trace(seed: u64) -> Result<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rules =
        ["cmd probability=0.5 do=delay us=3", "cmd op=NOP probability=0.5 do=fail syndrome=9"];
    let testbed = Testbed::with_scenario(&Scenario {
        seed: Some(seed),
        trace: Some(file.path().into()),
        faults: rules.map(|rule| rule.parse::<Rule>().unwrap()).into(),
        ..Scenario::default()
    })?;
    let device = testbed.probe(0)?;
    let failures = (0..64).filter(|_| device.run(&nop()).is_err()).count();
    assert!((1..64).contains(&failures));
    device.set_mtu(2000)?;
    Endpoint::pair(&device, &device, LEN, &Connection { psn: 77, ..Connection::default() })?;
    control(&testbed, Request::Link { at: Target::card(0), up: false });
    settle(&device)?;
    testbed.emulator().flush_files();
    Ok(std::fs::read_to_string(file).unwrap())
}

#[test]
fn the_same_seed_gives_the_same_trace() -> Result<()> {
    assert!(trace(1)? == trace(1)?);
    assert!(trace(1)? != trace(2)?);
    Ok(())
}

#[test]
fn the_trace_names_fields_registers_and_events() -> Result<()> {
    let lines: Vec<Value> = trace(1)?.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    let last = |key: &str, name: &str| lines.iter().rfind(|line| line[key] == name).unwrap();
    let to_rts = &last("op", "RTR2RTS_QP")["in"];
    assert_eq!(to_rts["qpc"]["next_send_psn"], 77);
    assert_eq!(to_rts["qpn"], last("op", "CREATE_QP")["out"]["qpn"]);
    assert_eq!(last("reg", "PMTU")["in"]["local_port"], 1);
    let event = last("event", "PORT_CHANGE");
    assert_eq!(json!([event["port"], event["sub_type"]]), json!([1, 1]));
    Ok(())
}
