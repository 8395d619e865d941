//! Cards with two ports.

use cxemu_emu::control::Request;
use cxemu_emu::{FunctionId, Scenario, Target};

use crate::support::*;

/// Both functions of one card, each probed as a device of its own.
fn independent() -> Result<[Device; 2]> {
    let testbed = Testbed::with_scenario(&Scenario { ports: 2, ..Scenario::default() })?;
    let probe = |index| Device::probe(testbed.function(FunctionId::new(0, index))?);
    Ok([probe(0)?, probe(1)?])
}

fn counter(testbed: &Testbed, at: Target, name: &str) -> u64 {
    testbed.emulator().control(Request::Counters { at }).unwrap()[name].as_u64().unwrap()
}

/// A counter of both ports of a card.
fn per_port(testbed: &Testbed, card: u8, name: &str) -> [u64; 2] {
    [1, 2].map(|port| counter(testbed, Target::port(card, port), name))
}

#[test]
fn independent_ports_reach_each_other_over_the_wire() -> Result<()> {
    let [first, second] = independent()?;
    let (a, b) = Endpoint::pair(&first, &second, LEN, &Connection::default())?;
    let sent = fill(a.region.buffer(), 1);
    a.run(Work::write(a.region.sge(0..3 * 4096), b.region.remote(0)))?;
    assert_bytes(&bytes(&b, 0..3 * 4096), &sent[..3 * 4096], "the WRITE");
    assert_eq!(per_port(first.testbed(), 0, "tx_packets_phy"), [3, 1]);
    assert_eq!(per_port(first.testbed(), 0, "rx_packets_phy"), [1, 3]);
    Ok(())
}

#[test]
fn rules_and_cables_belong_to_one_function() -> Result<()> {
    let [first, second] = independent()?;
    inject(&first, "cmd function=1 op=ALLOC_PD do=fail");
    first.alloc_pd()?;
    assert_eq!(refusal(second.alloc_pd()).0, Status::INTERNAL_ERROR);
    let pull = Request::Link { at: Target::port(0, 2), up: false };
    first.testbed().emulator().control(pull).unwrap();
    assert_eq!([first.has_carrier()?, second.has_carrier()?], [true, false]);
    Ok(())
}

#[test]
fn what_a_card_lacks_is_refused_by_name() -> Result<()> {
    let testbed = Testbed::new(1)?;
    let mut emulator = testbed.emulator();
    for (port, function, message) in [
        (Some(0), None, "no port 0"),
        (Some(2), None, "no port 2"),
        (None, Some(1), "no function 1"),
        (Some(1), Some(0), "not both"),
    ] {
        let refused = emulator.control(Request::Objects { at: Target { card: 0, port, function } });
        assert!(refused.unwrap_err().to_string().contains(message), "{message}");
    }
    let refused = emulator.add_fault("cmd function=1 do=hang").unwrap_err();
    assert!(refused.to_string().contains("no function 1"), "{refused}");
    Ok(())
}
