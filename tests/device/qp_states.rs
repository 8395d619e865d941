//! The QP state machine of the InfiniBand specification, and what `QUERY_QP` shows.

use cxemu_ifc::QpOptions as Optional;

use crate::support::*;

/// Resets a QP and takes it to `state`, connected to `peer`.
fn bring(qp: &Qp, peer: &Endpoint, state: QpState) -> Result<()> {
    let how = Connection::default();
    qp.reset()?;
    if state == QpState::ERROR {
        return qp.to_error();
    }
    if state >= QpState::INIT {
        qp.to_init(&how)?;
    }
    if state >= QpState::RTR {
        qp.to_rtr(Some((&peer.device.path(how.gid)?, peer.qp.number())), &how)?;
    }
    if state >= QpState::RTS {
        qp.to_rts(&how)?;
    }
    Ok(())
}

#[test]
fn each_transition_works_only_from_its_own_state() -> Result<()> {
    use QpState as S;
    let how = Connection::default();
    for service in [ServiceType::RC, ServiceType::UC, ServiceType::UD, ServiceType::XRC] {
        let (a, b) = unconnected(service)?;
        let (qp, path) = (&a.qp, b.device.path(how.gid)?);
        let bare = |opcode| qp.modify(opcode, Optional::empty(), qp.context());
        type Transition<'a> = (Option<S>, S, &'a dyn Fn() -> Result<()>);
        let transitions: [Transition; 8] = [
            (Some(S::RESET), S::INIT, &|| qp.to_init(&how)),
            (Some(S::INIT), S::INIT, &|| bare(Opcode::INIT2INIT_QP)),
            (Some(S::INIT), S::RTR, &|| qp.to_rtr(Some((&path, b.qp.number())), &how)),
            (Some(S::RTR), S::RTS, &|| qp.to_rts(&how)),
            (Some(S::RTS), S::RTS, &|| bare(Opcode::RTS2RTS_QP)),
            (Some(S::SQ_ERROR), S::RTS, &|| bare(Opcode::SQERR2RTS_QP)),
            (None, S::ERROR, &|| qp.to_error()),
            (None, S::RESET, &|| qp.reset()),
        ];
        for state in [S::RESET, S::INIT, S::RTR, S::RTS, S::ERROR] {
            for (from, to, transition) in transitions {
                bring(qp, &b, state)?;
                let legal = from.is_none_or(|from| from == state);
                let case = format!("{service} in {state}, {from:?} to {to}");
                assert_eq!(transition().is_ok(), legal, "{case}");
                assert_eq!(qp.state()?, if legal { to } else { state }, "{case}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_query_shows_what_each_transition_set() -> Result<()> {
    let how = Connection {
        mtu: 1024,
        reads: 4,
        timeout: 17,
        retry_count: 3,
        rnr_retry: 5,
        min_rnr_timer: 9,
        access: Access::REMOTE_READ,
        gid: GidIndex::IPV6,
        ..Connection::default()
    };
    let (a, b) = pair_with(&how)?;
    let qpc = a.qp.query()?;
    let path = qpc.primary_address_path();
    assert_eq!(
        (qpc.st(), qpc.pd(), qpc.cqn_snd()),
        (ServiceType::RC, a.pd.number(), a.cq.number())
    );
    assert_eq!((qpc.mtu(), qpc.remote_qpn()), (3, b.qp.number()));
    assert_eq!((qpc.log_sra_max(), qpc.log_rra_max()), (2, 2));
    assert_eq!((qpc.retry_count(), qpc.rnr_retry(), qpc.min_rnr_nak()), (3, 5, 9));
    assert_eq!((qpc.rre(), qpc.rwe(), qpc.rae()), (true, false, false));
    assert_eq!((path.ack_timeout(), path.src_addr_index(), path.vhca_port_num()), (17, 1, 1));
    assert_eq!(path.rgid_rip(), b.device.path(how.gid)?.gid.octets());
    assert_eq!(qpc.counter_set_id(), a.device.default_counter_set().id());
    Ok(())
}

#[test]
fn a_query_shows_live_psns_which_wrap_at_24_bits() -> Result<()> {
    let (a, b) = pair_with(&Connection { mtu: 1024, psn: 0xff_fffe, ..Connection::default() })?;
    a.run(Work::write(a.region.sge(0..4097), b.region.remote(0)))?;
    a.run(Work::read(a.region.sge(0..2048), b.region.remote(0)))?;
    // Five packets and two responses.
    assert_eq!((a.qp.query()?.next_send_psn(), b.qp.query()?.next_rcv_psn()), (5, 5));
    assert_eq!(
        (b.qp.query()?.next_send_psn(), a.qp.query()?.next_rcv_psn()),
        (0xff_fffe, 0xff_fffe)
    );
    Ok(())
}

#[test]
fn a_change_in_rts_takes_only_the_fields_of_its_mask() -> Result<()> {
    let (a, b) = pair()?;
    let before = b.qp.query()?;
    b.qp.modify(Opcode::RTS2RTS_QP, Optional::RNR_TIMEOUT, b.qp.context().with_min_rnr_nak(3))?;
    assert_eq!(b.qp.query()?, before.with_min_rnr_nak(3));
    let write = Work::write(a.region.sge(0..8), b.region.remote(0));
    a.run(write)?;
    b.qp.set_access(Access::REMOTE_READ)?;
    assert_eq!(failure_of(&a, write), INVALID_REQUEST);
    Ok(())
}

#[test]
fn a_qp_receives_from_rtr_on_and_says_so_once() -> Result<()> {
    let (a, b) = unconnected(ServiceType::RC)?;
    bring(&a.qp, &b, QpState::RTS)?;
    bring(&b.qp, &a, QpState::INIT)?;
    b.qp.post_receive(1, &[b.region.sge(0..64)])?;
    b.qp.post_receive(2, &[b.region.sge(0..64)])?;
    a.qp.post_all([Work::send(a.region.sge(0..8)).id(1), Work::send(a.region.sge(0..8)).id(2)])?;
    settle(&a.device)?;
    assert!(b.cq.poll()?.is_none());

    let how = Connection::default();
    b.qp.to_rtr(Some((&a.device.path(how.gid)?, a.qp.number())), &how)?;
    assert_eq!(outcomes(&a)?, [(1, Ok(())), (2, Ok(()))]);
    assert_eq!(outcomes(&b)?, [(1, Ok(())), (2, Ok(()))]);
    let established = Event::Qp(EventType::COMMUNICATION_ESTABLISHED, b.qp.number());
    assert_eq!(b.device.take_events()?, [established]);
    assert_eq!(a.device.take_events()?, []);
    Ok(())
}

#[test]
fn an_idle_qp_goes_to_error_without_a_completion_or_event() -> Result<()> {
    let (a, b) = pair()?;
    a.run(Work::write(a.region.sge(0..8), b.region.remote(0)))?;
    a.qp.to_error()?;
    assert_eq!(outcomes(&a)?, []);
    assert_eq!(a.device.take_events()?, []);
    Ok(())
}

/// `ib_drain_qp` posts to both queues of a QP in error, and waits for the flushes.
#[test]
fn work_posted_in_error_is_flushed_too() -> Result<()> {
    let (a, b) = pair()?;
    a.qp.post_receive(1, &[a.region.sge(0..8)])?;
    a.qp.to_error()?;
    assert_eq!(outcomes(&a)?, [(1, Err(FLUSHED))]);
    a.device.testbed().run_for(Duration::from_secs(1))?;
    a.qp.post(Work::write(a.region.sge(0..8), b.region.remote(0)).id(2).signalled(false))?;
    let flushed = a.cq.wait()?;
    assert_eq!((flushed.id, flushed.status()), (2, Err(FLUSHED)));
    // No doorbell announces a receive, so the card must find it by itself.
    a.qp.post_receive(3, &[])?;
    let flushed = a.cq.wait()?;
    assert_eq!((flushed.id, flushed.status()), (3, Err(FLUSHED)));
    assert_moved(
        &a.device.counters()?,
        &[
            ("resp_cqe_error", 2),
            ("resp_cqe_flush_error", 2),
            ("req_cqe_error", 1),
            ("req_cqe_flush_error", 1),
        ],
    );
    Ok(())
}

#[test]
fn a_reset_discards_work_silently_and_restarts_both_rings() -> Result<()> {
    let (a, b) = pair()?;
    for round in 0..3 {
        for id in 0..5 {
            b.qp.post_receive(id, &[b.region.sge(0..64)])?;
            a.run(Work::send(a.region.sge(round..round + 64)))?;
            assert_eq!(b.cq.wait_ok()?.id, id);
        }
        assert_eq!(bytes(&b, 0..64), bytes(&a, round..round + 64));
        a.qp.post_receive(9, &[a.region.sge(0..8)])?;
        a.qp.post(Work::send(a.region.sge(0..8)))?;
        settle(&a.device)?;
        a.qp.reset()?;
        b.qp.reset()?;
        assert_eq!((outcomes(&a)?, outcomes(&b)?), (vec![], vec![]));
        a.qp.connect(&b.qp, &Connection { psn: 77, ..Connection::default() })?;
    }
    Ok(())
}

#[test]
fn a_qp_can_be_destroyed_in_mid_transfer() -> Result<()> {
    let (a, b) = pair()?;
    a.qp.post_all((0..100).map(|_| Work::read(a.region.sge(0..LEN), b.region.remote(0))))?;
    a.device.testbed().step();
    a.qp.destroy()?;
    a.cq.drain()?;
    let data = fill(a.region.buffer(), 9);
    assert_eq!(outcomes(&a)?, []);
    assert_bytes(&bytes(&a, 0..LEN), &data, "memory after the QP is gone");
    Ok(())
}

/// Only a reliable QP goes straight to ERROR when a send fails.
#[test]
fn a_failed_unreliable_send_stops_only_the_send_queue() -> Result<()> {
    let (a, b) = unconnected(ServiceType::UC)?;
    a.qp.connect(&b.qp, &Connection::default())?;
    let good = a.region.sge(0..8);
    a.qp.post_receive(9, &[a.region.sge(64..128)])?;
    a.qp.post_all([
        Work::send(Sge { key: MemoryKey(0xdead00), ..good }).id(1),
        Work::send(good).id(2),
    ])?;
    assert_eq!(outcomes(&a)?, [(1, Err(BAD_LKEY)), (2, Err(FLUSHED))]);
    assert_eq!(a.qp.state()?, QpState::SQ_ERROR);
    b.run(Work::send(b.region.sge(0..8)))?;
    assert_eq!(outcomes(&a)?, [(9, Ok(()))]);

    a.qp.modify(Opcode::SQERR2RTS_QP, Optional::empty(), a.qp.context())?;
    b.qp.post_receive(3, &[b.region.sge(0..8)])?;
    a.run(Work::send(good))?;
    assert_eq!(outcomes(&b)?, [(3, Ok(()))]);
    Ok(())
}
