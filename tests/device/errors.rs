//! Error completions, and every counter that each moves.
//!
//! The first group repeats the single-fault trials of unionxic/rdma-fault-characterization on
//! ConnectX-5 and -6. In each, the requester's `req_cqe_error` rose by one, and no `resp_*`
//! counter and no error counter of `ethtool -S` moved.

use cxemu_ifc::{
    Eth2863CntrsGrpDataLayout, Eth8023CntrsGrpDataLayout, IbPortCntrsGrpDataLayout,
    PortCounterGroup as Group,
};

use crate::support::*;

type Moved<'a> = &'a [(&'a str, u64)];

/// Checks the one outstanding request's failure, and all counters of both cards.
#[track_caller]
pub fn assert_trial(
    (a, b): (&Endpoint, &Endpoint),
    failure: Failure,
    requester: Moved,
    responder: Moved,
) -> Result<()> {
    assert_eq!(outcomes(a)?, [(0, Err(failure))]);
    assert_eq!(a.qp.state()?, QpState::ERROR);
    assert_moved(&a.device.counters()?, &[requester, &[("req_cqe_error", 1)]].concat());
    assert_moved(&b.device.counters()?, responder);
    assert_no_port_errors(&a.device)?;
    assert_no_port_errors(&b.device)
}

fn assert_no_port_errors(device: &Device) -> Result<()> {
    let ieee = device.port_counters::<Eth8023CntrsGrpDataLayout>(Group::IEEE_802_3, 0)?;
    assert!(ieee.moved().all(|(name, _)| name.ends_with("_ok")), "{ieee:?}");
    assert_moved(&device.port_counters::<Eth2863CntrsGrpDataLayout>(Group::RFC_2863, 0)?, &[]);
    assert_moved(
        &device.port_counters::<IbPortCntrsGrpDataLayout>(Group::INFINIBAND_PORT, 0)?,
        &[],
    );
    assert_moved(&device.vnic_counters()?, &[]);
    Ok(())
}

fn packets_sent(end: &Endpoint) -> Result<u64> {
    Ok(end.device.vport_counters()?["transmitted_ib_unicast.packets"])
}

#[test]
fn trial_bad_lkey() -> Result<()> {
    let (a, b) = pair()?;
    let bad = Sge { key: MemoryKey(0xdead_beef), ..a.region.sge(0..64) };
    a.qp.post(Work::write(bad, b.region.remote(0)))?;
    assert_trial((&a, &b), BAD_LKEY, &[], &[])?;
    assert_eq!(packets_sent(&a)?, 0);
    Ok(())
}

#[test]
fn trial_buffer_past_its_region() -> Result<()> {
    let (a, b) = pair()?;
    a.qp.post(Work::write(a.region.sge(LEN - 32..LEN + 32), b.region.remote(0)))?;
    assert_trial((&a, &b), PAST_REGION, &[], &[])
}

#[test]
fn trial_read_into_a_region_without_local_write() -> Result<()> {
    let (a, b) = pair()?;
    let (read_only, before) =
        (a.pd.register(a.region.buffer(), Access::empty())?, bytes(&a, 0..64));
    a.qp.post(Work::read(read_only.sge(0..64), b.region.remote(0)))?;
    assert_trial((&a, &b), NO_LOCAL_WRITE, &[], &[("rx_read_requests", 1)])?;
    assert_eq!(bytes(&a, 0..64), before);
    Ok(())
}

#[test]
fn trial_own_qp_moved_to_error() -> Result<()> {
    let (a, b) = pair()?;
    // A silent peer keeps the request outstanding.
    b.qp.to_error()?;
    a.qp.post(Work::write(a.region.sge(0..64), b.region.remote(0)))?;
    settle(&a.device)?;
    a.qp.to_error()?;
    assert_trial((&a, &b), FIRST_FLUSHED, &[], &[])
}

#[test]
fn trial_write_to_a_qp_without_remote_write() -> Result<()> {
    let (a, b) = pair_with(&Connection { access: Access::REMOTE_READ, ..Connection::default() })?;
    a.qp.post(Work::write(a.region.sge(0..64), b.region.remote(0)))?;
    assert_trial((&a, &b), INVALID_REQUEST, &[("req_remote_invalid_request", 1)], &[])?;
    assert_eq!(b.qp.state()?, QpState::ERROR);
    assert_eq!(bytes(&b, 0..64), [0; 64]);
    Ok(())
}

#[test]
fn trial_write_with_a_bad_rkey_or_out_of_bounds() -> Result<()> {
    for (wrong_bits, offset) in [(0xff_0000, 0), (0, LEN - 32)] {
        let (a, b) = pair()?;
        let remote =
            Remote { key: MemoryKey(b.region.value().0 ^ wrong_bits), ..b.region.remote(offset) };
        a.qp.post(Work::write(a.region.sge(0..64), remote))?;
        let (requester, responder) =
            ([("req_remote_access_errors", 1)], [("rx_write_requests", 1)]);
        assert_trial((&a, &b), REMOTE_ACCESS, &requester, &responder)?;
        assert_eq!(b.qp.state()?, QpState::ERROR);
        assert_eq!(b.device.take_events()?, [Event::Qp(EventType::WQ_ACCESS_ERROR, b.qp.number())]);
    }
    Ok(())
}

#[test]
fn trial_send_with_no_receive_posted() -> Result<()> {
    // With six retries a real card counted seven.
    for rnr_retry in [0, 6] {
        let (a, b) = pair_with(&Connection { rnr_retry, ..Connection::default() })?;
        a.qp.post(Work::send(a.region.sge(0..64)))?;
        let attempts = u64::from(rnr_retry) + 1;
        let requester = [("rnr_nak_retry_err", attempts), ("req_rnr_retries_exceeded", 1)];
        assert_trial((&a, &b), RNR_RETRIES_EXCEEDED, &requester, &[("out_of_buffer", attempts)])?;
        assert_eq!(b.qp.state()?, QpState::RTS);
    }
    Ok(())
}

#[test]
fn the_packets_before_the_end_of_a_local_region_are_sent() -> Result<()> {
    let (a, b) = pair()?;
    let start = LEN - 10_000;
    assert_eq!(
        failure_of(&a, Work::write(a.region.sge(start..LEN + 9000), b.region.remote(0))),
        PAST_REGION
    );
    settle(&a.device)?;
    assert_eq!(packets_sent(&a)?, 2);
    assert_bytes(&bytes(&b, 0..8192), &bytes(&a, start..start + 8192), "two whole packets");
    Ok(())
}

#[test]
fn a_write_is_checked_packet_by_packet() -> Result<()> {
    let (a, b) = pair()?;
    let start = LEN - 5 * 4096 - 100;
    assert_eq!(
        failure_of(&a, Work::write(a.region.sge(0..50_000), b.region.remote(start))),
        REMOTE_ACCESS
    );
    let expected = [bytes(&a, 0..5 * 4096), vec![0; 100]].concat();
    assert_bytes(&bytes(&b, start..LEN), &expected, "five packets and nothing of the sixth");
    Ok(())
}

#[test]
fn successes_come_first_then_the_cause_then_a_flush_for_each_later_request() -> Result<()> {
    for local in [true, false] {
        let (a, b) = pair()?;
        let write = |from, to| Work::write(a.region.sge(from..from + 8), b.region.remote(to));
        let (good, bad) = (write(0, 0), if local { write(LEN, 0) } else { write(0, LEN) });
        let requests = [good, good, bad.signalled(false), good.signalled(false), good];
        a.qp.post_all(requests.into_iter().zip(1..).map(|(work, id)| work.id(id)))?;
        let cause = if local { PAST_REGION } else { REMOTE_ACCESS };
        let expected =
            [(1, Ok(())), (2, Ok(())), (3, Err(cause)), (4, Err(FLUSHED)), (5, Err(FLUSHED))];
        assert_eq!(outcomes(&a)?, expected);
        let access_errors = ("req_remote_access_errors", u64::from(!local));
        assert_moved(
            &a.device.counters()?,
            &[("req_cqe_error", 3), ("req_cqe_flush_error", 2), access_errors],
        );
    }
    Ok(())
}

#[test]
fn only_the_first_send_that_software_flushes_is_special() -> Result<()> {
    let (a, _b) = pair()?;
    a.qp.post_all((1..=3).map(|id| Work::send(a.region.sge(0..8)).id(id).signalled(false)))?;
    settle(&a.device)?;
    a.qp.to_error()?;
    assert_eq!(outcomes(&a)?, [(1, Err(FIRST_FLUSHED)), (2, Err(FLUSHED)), (3, Err(FLUSHED))]);
    let expected = [("rnr_nak_retry_err", 1), ("req_cqe_error", 3), ("req_cqe_flush_error", 2)];
    assert_moved(&a.device.counters()?, &expected);
    Ok(())
}

#[test]
fn reads_and_atomics_need_the_qps_permission() -> Result<()> {
    for atomic in [false, true] {
        let (a, b) = pair_with(&Connection { access: Access::REMOTE_WRITE, ..Default::default() })?;
        let (local, remote) = (a.region.sge(0..8), b.region.remote(0));
        let work =
            if atomic { Work::fetch_add(local, remote, 1) } else { Work::read(local, remote) };
        assert_eq!(failure_of(&a, work), INVALID_REQUEST);
        let event = Event::Qp(EventType::WQ_INVALID_REQUEST, b.qp.number());
        assert_eq!((b.qp.state()?, b.device.take_events()?), (QpState::ERROR, vec![event]));
    }
    Ok(())
}

#[test]
fn path_mtus_that_differ_make_an_invalid_request() -> Result<()> {
    for (sender_mtu, receiver_mtu) in [(4096, 1024), (1024, 4096)] {
        let (a, b) = pair()?;
        for (end, peer, mtu) in [(&a, &b, sender_mtu), (&b, &a, receiver_mtu)] {
            end.qp.reset()?;
            end.qp.connect_one_way(&peer.qp, &Connection { mtu, ..Connection::default() })?;
        }
        let write = Work::write(a.region.sge(0..20_000), b.region.remote(0));
        assert_eq!(failure_of(&a, write), INVALID_REQUEST);
        assert_eq!(b.device.take_events()?, [Event::Qp(EventType::WQ_ACCESS_ERROR, b.qp.number())]);
    }
    Ok(())
}

#[test]
fn a_send_longer_than_its_receive_fails_at_both_ends() -> Result<()> {
    let (a, b) = pair()?;
    b.qp.post_receive(1, &[b.region.sge(0..5000)])?;
    b.qp.post_receive(2, &[b.region.sge(0..5000)])?;
    assert_eq!(failure_of(&a, Work::send(a.region.sge(0..5001))), INVALID_REQUEST);
    assert_eq!(b.cq.wait()?.status().map_err(|it| it.syndrome), Err(CqeSyndrome::LOCAL_LENGTH));
    assert_eq!((outcomes(&b)?, bytes(&b, 5000..5001)), (vec![(2, Err(FLUSHED))], vec![0]));
    let expected =
        [("resp_local_length_error", 1), ("resp_cqe_error", 2), ("resp_cqe_flush_error", 1)];
    assert_moved(&b.device.counters()?, &expected);
    Ok(())
}

#[test]
fn a_bad_receive_is_a_remote_operation_error_for_the_sender() -> Result<()> {
    type Spoil = fn(Sge) -> Sge;
    let cases: [(Spoil, Failure); 2] = [
        (|sge| Sge { key: MemoryKey(0xdead_beef), ..sge }, BAD_LKEY),
        (|sge| Sge { address: sge.address + LEN as u64, ..sge }, PAST_REGION),
    ];
    for (spoil, failure) in cases {
        let (a, b) = pair()?;
        b.qp.post_receive(1, &[spoil(b.region.sge(0..64))])?;
        assert_eq!(failure_of(&a, Work::send(a.region.sge(0..64))), REMOTE_OPERATION);
        assert_eq!((outcomes(&b)?, b.qp.state()?), (vec![(1, Err(failure))], QpState::ERROR));
        assert_moved(&b.device.counters()?, &[("resp_cqe_error", 1)]);
    }
    Ok(())
}

#[test]
fn memory_that_the_card_cannot_reach_fails_the_request() -> Result<()> {
    const NO_MEMORY: usize = 0x1000;
    let (a, b) = pair()?;
    let key = a.pd.create_physical_key(Access::all())?;
    let write = Work::write(key.sge(NO_MEMORY..NO_MEMORY + 64), b.region.remote(0));
    assert_eq!(failure_of(&a, write), UNREADABLE_MEMORY);

    let (a, b) = pair()?;
    let key = b.pd.create_physical_key(Access::all())?;
    assert_eq!(
        failure_of(&a, Work::read(a.region.sge(0..64), key.remote(NO_MEMORY))),
        REMOTE_OPERATION
    );
    Ok(())
}

#[test]
fn more_reads_than_the_responder_allows_are_an_invalid_request() -> Result<()> {
    let (a, b) = pair()?;
    b.qp.reset()?;
    b.qp.connect_one_way(&a.qp, &Connection { reads: 1, ..Connection::default() })?;
    a.qp.post_all((0..16).map(|_| Work::read(a.region.sge(0..LEN), b.region.remote(0))))?;
    let first_error = outcomes(&a)?.into_iter().find_map(|(_, status)| status.err());
    assert_eq!(first_error, Some(INVALID_REQUEST));
    Ok(())
}

/// Real cards were timed at 60 us to the first flush, and 9.35 us between flushes.
#[test]
fn flushes_follow_their_cause_at_a_real_cards_pace() -> Result<()> {
    let (a, b) = pair()?;
    a.qp.post_all([Work::write(a.region.sge(0..8), b.region.remote(LEN)); 4])?;
    let arrival = |_| a.cq.wait().map(|_| a.device.testbed().now().0);
    let times = (0..4).map(arrival).collect::<Result<Vec<_>>>()?;
    let gaps: Vec<u64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(gaps, [60_000, 9350, 9350]);
    Ok(())
}
