//! Entry sizes, arming, moderation, timestamps, resizing and overrun.

use crate::support::*;

/// An endpoint whose CQ has this shape, and its peer.
fn with_cq(entries: usize, wide: bool) -> Result<(Endpoint, Endpoint)> {
    let (left, right) = cards()?;
    let mut a = Endpoint::new(&left, ServiceType::RC, 64)?;
    let b = Endpoint::new(&right, ServiceType::RC, 64)?;
    a.cq = left.create_cq(CqOptions { entries, wide })?;
    a.qp = a.pd.create_qp(&QpOptions::new(ServiceType::RC, &a.cq))?;
    a.qp.connect(&b.qp, &Connection::default())?;
    Ok((a, b))
}

/// Puts completions with these ids into the endpoint's CQ.
fn complete(end: &Endpoint, ids: std::ops::Range<u64>) -> Result<()> {
    end.qp.post_all(ids.map(|id| Work::nop().id(id)))?;
    settle(&end.device)
}

fn ids(cq: &Cq) -> Result<Vec<u64>> {
    Ok(cq.drain()?.iter().map(|completion| completion.id).collect())
}

#[test]
fn entries_of_both_sizes_go_round_the_ring() -> Result<()> {
    for wide in [false, true] {
        let (a, _b) = with_cq(128, wide)?;
        for start in (0..1000).step_by(100) {
            complete(&a, start..start + 100)?;
            assert_eq!(ids(&a.cq)?, Vec::from_iter(start..start + 100));
        }
        let context = a.cq.query()?;
        assert_eq!((context.producer_counter(), context.log_cq_size()), (1000, 7));
    }
    Ok(())
}

#[test]
fn one_arming_gives_one_event() -> Result<()> {
    let (a, _b) = pair()?;
    complete(&a, 0..1)?;
    assert_eq!(a.cq.take_events()?, 0);
    // More rounds than the completion EQ has entries.
    for _ in 0..2100 {
        a.cq.drain()?;
        a.cq.arm();
        settle(&a.device)?;
        assert_eq!(a.cq.take_events()?, 0);
        complete(&a, 0..1)?;
        complete(&a, 1..3)?;
        assert_eq!(a.cq.take_events()?, 1);
    }
    Ok(())
}

#[test]
fn arming_with_completions_unread_gives_the_event_at_once() -> Result<()> {
    let (a, _b) = pair()?;
    complete(&a, 0..2)?;
    a.cq.poll()?;
    a.cq.arm();
    settle(&a.device)?;
    assert_eq!(a.cq.take_events()?, 1);
    Ok(())
}

#[test]
fn a_solicited_arming_waits_for_a_solicited_message_or_an_error() -> Result<()> {
    let (a, b) = pair()?;
    (0..3).try_for_each(|id| b.qp.post_receive(id, &[b.region.sge(0..LEN)]))?;
    let send = Work::send(a.region.sge(0..9000));
    b.cq.arm_solicited();
    a.run(send)?;
    assert_eq!(b.cq.take_events()?, 0);
    a.run(send.solicited())?;
    assert_eq!(b.cq.take_events()?, 1);
    b.cq.drain()?;
    b.cq.arm_solicited();
    b.qp.to_error()?;
    b.cq.wait()?;
    assert_eq!(b.cq.take_events()?, 1);
    Ok(())
}

#[test]
fn moderation_holds_the_event_until_the_count_or_the_period() -> Result<()> {
    let (a, _b) = pair()?;
    let testbed = a.device.testbed();
    a.cq.moderate(4, 100)?;
    let context = a.cq.query()?;
    assert_eq!((context.cq_max_count(), context.cq_period()), (4, 100));

    a.cq.arm();
    complete(&a, 0..3)?;
    assert_eq!(a.cq.take_events()?, 0);
    complete(&a, 3..4)?;
    assert_eq!(a.cq.take_events()?, 1);

    testbed.run_for(Duration::from_micros(30))?;
    a.cq.drain()?;
    a.cq.arm();
    complete(&a, 0..1)?;
    testbed.run_for(Duration::from_micros(99))?;
    assert_eq!(a.cq.take_events()?, 0);
    testbed.run_for(Duration::from_micros(1))?;
    assert_eq!(a.cq.take_events()?, 1);
    Ok(())
}

#[test]
fn timestamps_are_the_cards_clock_of_one_gigahertz() -> Result<()> {
    let (a, _b) = pair()?;
    let first = a.run(Work::nop())?.timestamp();
    a.device.testbed().run_for(Duration::from_secs(10))?;
    assert_eq!(a.run(Work::nop())?.timestamp() - first, 10_000_000_000);
    Ok(())
}

#[test]
fn a_resized_cq_keeps_its_completions_and_their_order() -> Result<()> {
    for wide in [false, true] {
        let (a, _b) = with_cq(16, wide)?;
        let mut next = 0;
        for entries in [256, 8, 64, 16, 128] {
            complete(&a, next..next + 5)?;
            a.cq.resize(entries)?;
            let end = next + entries as u64 - 2;
            complete(&a, next + 5..end)?;
            assert_eq!(ids(&a.cq)?, Vec::from_iter(next..end), "resized to {entries}");
            next = end;
        }
        assert_eq!(a.device.take_events()?, []);
    }
    Ok(())
}

#[test]
fn a_cq_cannot_shrink_below_what_it_holds() -> Result<()> {
    let (a, _b) = with_cq(64, false)?;
    complete(&a, 0..20)?;
    refusal(a.cq.resize(16));
    complete(&a, 20..40)?;
    assert_eq!(ids(&a.cq)?, Vec::from_iter(0..40));
    Ok(())
}

/// A real card reports a CQ error with syndrome 1, and the QP fails too.
#[test]
fn an_overrun_fails_the_cq_and_its_qp_and_overwrites_nothing() -> Result<()> {
    let (a, _b) = with_cq(8, false)?;
    complete(&a, 0..8)?;
    assert_eq!(a.device.take_events()?, []);
    complete(&a, 8..12)?;
    a.device.testbed().run_until_idle()?;
    let overrun = Event::CqError { cqn: a.cq.number(), syndrome: 1 };
    assert_eq!(a.device.take_events()?, [overrun, Event::Qp(EventType::WQ_FATAL, a.qp.number())]);
    assert_eq!((a.qp.state()?, ids(&a.cq)?), (QpState::ERROR, Vec::from_iter(0..8)));
    assert_eq!(a.qp.error_syndrome()?.vendor_error_syndrome(), 0x41);
    assert_eq!(a.cq.query()?.status(), 0x9, "the overflow status");
    a.qp.destroy()?;
    a.cq.destroy()
}
