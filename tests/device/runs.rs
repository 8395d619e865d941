//! Short messages that travel together stay separate messages.

use cxemu_emu::FunctionId;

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
