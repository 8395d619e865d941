//! Short messages that travel together stay separate messages.

use cxemu_emu::{FunctionId, Target};

use crate::support::*;

const COUNT: usize = 16;
const SIZE: usize = 100;

fn writes<'a>(a: &'a Endpoint, b: &'a Endpoint) -> impl Iterator<Item = Work<'a>> {
    (0..COUNT).map(|n| {
        Work::write(a.region.sge(n * SIZE..(n + 1) * SIZE), b.region.remote(n * SIZE)).id(n as u64)
    })
}

#[test]
fn each_keeps_its_own_address_and_immediate() -> Result<()> {
    let (a, b) = pair()?;
    (0..COUNT).try_for_each(|_| b.qp.post_receive(0, &[]))?;
    a.qp.post_all(writes(&a, &b).zip(7..).map(|(write, value)| write.immediate(value)))?;
    settle(&a.device)?;
    assert_bytes(&bytes(&b, 0..COUNT * SIZE), &bytes(&a, 0..COUNT * SIZE), "data");
    let immediates = b.cq.drain()?.into_iter().map(|completion| completion.cqe.immediate());
    assert!(immediates.eq(7..7 + COUNT as u32));
    Ok(())
}

#[test]
fn a_refused_one_stops_those_behind_it_and_not_those_before() -> Result<()> {
    let (a, b) = pair()?;
    a.run(Work::write(a.region.sge(0..0), b.region.remote(0)))?;
    let mut batch: Vec<_> = writes(&a, &b).collect();
    batch[5] = Work::write(a.region.sge(0..SIZE), b.region.remote(LEN)).id(5);
    a.qp.post_all(batch)?;
    let succeeded = outcomes(&a)?.into_iter().map(|(_, status)| status.is_ok());
    assert!(succeeded.eq((0..COUNT).map(|n| n < 5)));
    let expected = [bytes(&a, 0..5 * SIZE), vec![0; (COUNT - 5) * SIZE]].concat();
    assert_bytes(&bytes(&b, 0..COUNT * SIZE), &expected, "data");
    Ok(())
}

#[test]
fn a_rule_finds_its_psn_on_either_side_of_the_wrap() -> Result<()> {
    for (psn, place) in [(0xff_fffe, 2), (3, 7)] {
        let (a, b) = pair_with(&Connection { psn: 0xff_fffc, ..Connection::default() })?;
        inject(&a.device, &format!("packet card=0 dir=tx psn={psn} do=drop"));
        a.qp.post_all(writes(&a, &b))?;
        a.device.testbed().run_until_idle()?;
        assert_eq!(a.cq.drain()?.iter().take_while(|done| done.status().is_ok()).count(), place);
    }
    Ok(())
}

#[test]
fn a_changed_doorbell_record_is_seen_once() -> Result<()> {
    let (a, b) = pair()?;
    let testbed = a.device.testbed();
    let poll = || testbed.emulator().function(FunctionId::card(0)).poll_records(testbed.now());
    // Registering memory rang a QP too.
    poll();
    a.qp.post_all(writes(&a, &b))?;
    assert_eq!([poll(), poll()], [true, false]);
    a.qp.post_all(writes(&a, &b))?;
    assert_eq!([poll(), poll()], [true, false]);
    assert_eq!(outcomes(&a)?.len(), 2 * COUNT);
    a.qp.destroy()?;
    assert!(!poll());
    Ok(())
}

#[test]
fn plain_writes_land_each_in_its_place_and_are_each_counted() -> Result<()> {
    let (a, b) = pair()?;
    // The first request of a connection is taken alone.
    a.run(Work::write(a.region.sge(0..0), b.region.remote(0)))?;
    // Some cross a page, and they go to places in the other order.
    let (from, to) = (|n| 3500 + n * SIZE, |n| 7700 + (COUNT - n) * SIZE);
    let write = |n| Work::write(a.region.sge(from(n)..from(n + 1)), b.region.remote(to(n)));
    a.qp.post_all((0..COUNT).map(write))?;
    assert!(outcomes(&a)?.iter().map(|(_, status)| status.is_ok()).eq([true; COUNT]));
    for n in 0..COUNT {
        assert_bytes(&bytes(&b, to(n)..to(n) + SIZE), &bytes(&a, from(n)..from(n + 1)), n);
    }
    let writes = counter(b.device.testbed(), Target::card(1), "rx_write_requests");
    assert_eq!(writes, 1 + COUNT as u64);
    Ok(())
}

#[test]
fn a_fault_on_one_payload_strikes_that_one() -> Result<()> {
    for (rule, failure) in [
        ("dma card=0 access=read nth=6 do=fail", UNREADABLE_MEMORY),
        ("dma card=1 access=write nth=6 do=fail", REMOTE_OPERATION),
    ] {
        let (a, b) = pair()?;
        a.run(Work::write(a.region.sge(0..0), b.region.remote(0)))?;
        inject(&a.device, rule);
        a.qp.post_all(writes(&a, &b))?;
        let first = outcomes(&a)?.into_iter().find(|(_, status)| status.is_err());
        assert_eq!(first, Some((5, Err(failure))), "{rule}");
    }
    Ok(())
}

#[test]
fn a_rule_does_not_meet_wqes_before_their_turn() -> Result<()> {
    let (a, b) = pair()?;
    inject(&a.device, "dma card=0 access=wqe nth=10 do=fail");
    a.qp.post_all(writes(&a, &b))?;
    settle(&a.device)?;
    assert_eq!(counter(b.device.testbed(), Target::card(1), "rx_write_requests"), 9);

    // Those behind a failed one are flushed, and use up no firing.
    let (a, b) = pair()?;
    inject(&a.device, "wqe card=0 do=fail count=2");
    a.qp.post_all(writes(&a, &b))?;
    assert_eq!(outcomes(&a)?.len(), COUNT);
    assert_eq!(a.device.testbed().emulator().faults()[0].fired, 1);
    Ok(())
}
