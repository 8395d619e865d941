//! Recovery from single losses, and the timers that give up on a silent peer.

use std::ops::RangeInclusive;

use cxemu_ifc::{AccessRegisterIn, RegisterId};

use crate::errors::assert_trial;
use crate::support::*;

/// Posts one WRITE to a peer that will never answer, and checks that it fails after `seconds`.
fn assert_gives_up(a: &Endpoint, b: &Endpoint, seconds: f64) -> Result<()> {
    b.qp.to_error()?;
    let start = a.device.testbed().now();
    assert_eq!(
        failure_of(a, Work::write(a.region.sge(0..64), b.region.remote(0))),
        RETRIES_EXCEEDED
    );
    let took = (a.device.testbed().now() - start).as_secs_f64();
    assert!((took / seconds - 1.0).abs() < 0.05, "{took} s and not {seconds} s");
    Ok(())
}

/// A row of the ACK timeout trials of unionxic/rdma-fault-characterization on a ConnectX-6.
fn silent_peer(
    timeout: u8,
    retry_count: u8,
    seconds: f64,
    early: RangeInclusive<u64>,
) -> Result<()> {
    let (a, b) = pair_with(&Connection { timeout, retry_count, ..Connection::default() })?;
    assert_gives_up(&a, &b, seconds)?;

    let counters = a.device.counters()?;
    let (adaptive, timeouts) = (counters["roce_adp_retrans"], u64::from(retry_count) - 1);
    assert!(early.contains(&adaptive), "{adaptive} early retransmissions");
    // Each timer but the last, fatal one retransmits, and each retransmission makes a CNP.
    let retransmissions = adaptive + timeouts - 1;
    assert_moved(
        &counters,
        &[
            ("local_ack_timeout_err", timeouts),
            ("roce_adp_retrans", adaptive),
            ("roce_slow_restart_cnps", retransmissions),
            ("rp_cnp_handled", retransmissions),
            ("req_transport_retries_exceeded", 1),
            ("req_cqe_error", 1),
        ],
    );
    assert_moved(&b.device.counters()?, &[]);
    assert_eq!(a.device.vport_counters()?["transmitted_ib_unicast.packets"], 1 + retransmissions);
    assert_eq!(b.device.vport_counters()?["transmitted_ib_unicast.packets"], 0, "no NAK");
    Ok(())
}

#[test]
fn silent_peer_timeout_14_or_16() -> Result<()> {
    silent_peer(14, 7, 3.66, 4..=7)?;
    silent_peer(16, 7, 3.66, 4..=7)
}

#[test]
fn silent_peer_timeout_18() -> Result<()> {
    silent_peer(18, 7, 14.7, 6..=9)
}

#[test]
fn silent_peer_timeout_20() -> Result<()> {
    silent_peer(20, 7, 59.8, 10..=11)
}

#[test]
fn silent_peer_three_retries() -> Result<()> {
    silent_peer(14, 3, 1.51, 4..=7)
}

#[test]
fn silent_peer_one_retry() -> Result<()> {
    silent_peer(14, 1, 0.44, 4..=7)
}

/// With `min_ack_timeout_limit_disabled` the same trials saw one timeout that resent nothing, and
/// then one more than the retry count.
#[test]
fn silent_peer_without_the_timeout_floor() -> Result<()> {
    const FLOOR_OFF: [u8; 8] = [0, 0, 0, 0x10, 0, 0, 0, 0x10];
    for (timeout, seconds) in [(14, 0.575), (12, 0.147), (20, 37.9)] {
        let (a, b) = pair_with(&Connection { timeout, ..Connection::default() })?;
        let register = AccessRegisterIn::default().with_register_id(RegisterId::ROCE_ACCL);
        a.device.query_bytes(&Command::new(Opcode::ACCESS_REG, register).tail(&FLOOR_OFF), 24)?;
        assert_gives_up(&a, &b, seconds)?;
        assert_moved(
            &a.device.counters()?,
            &[
                ("local_ack_timeout_err", 9),
                ("roce_slow_restart_cnps", 7),
                ("rp_cnp_handled", 7),
                ("req_transport_retries_exceeded", 1),
                ("req_cqe_error", 1),
            ],
        );
        assert_eq!(a.device.vport_counters()?["transmitted_ib_unicast.packets"], 8);
    }
    Ok(())
}

/// The single-fault trial counted eight early retransmissions, on firmware 20.40. The card
/// follows the timeout trials on 20.43, which counted four to seven and a CNP for each.
#[test]
fn trial_peer_in_error_or_gone() -> Result<()> {
    for lose in [Qp::to_error, Qp::destroy] {
        let (a, b) = pair()?;
        lose(&b.qp)?;
        a.qp.post(Work::write(a.region.sge(0..64), b.region.remote(0)))?;
        a.device.testbed().run_until_idle()?;
        let adaptive = a.device.counters()?["roce_adp_retrans"];
        assert!((4..=8).contains(&adaptive));
        let requester = [
            ("local_ack_timeout_err", 6),
            ("roce_adp_retrans", adaptive),
            ("roce_slow_restart_cnps", adaptive + 5),
            ("rp_cnp_handled", adaptive + 5),
            ("req_transport_retries_exceeded", 1),
        ];
        assert_trial((&a, &b), RETRIES_EXCEEDED, &requester, &[])?;
    }
    Ok(())
}

#[test]
fn a_timeout_of_zero_waits_for_ever() -> Result<()> {
    let (a, b) = pair_with(&Connection { timeout: 0, ..Connection::default() })?;
    b.qp.to_error()?;
    a.qp.post(Work::write(a.region.sge(0..64), b.region.remote(0)))?;
    a.device.testbed().run_for(Duration::from_secs(3600))?;
    assert_eq!((a.cq.drain()?.len(), a.qp.state()?), (0, QpState::RTS));
    Ok(())
}

#[test]
fn a_deleted_gid_leaves_no_route() -> Result<()> {
    let (a, b) = pair()?;
    b.device.set_gid(GidIndex::IPV4, std::net::Ipv6Addr::UNSPECIFIED.into(), None)?;
    assert_eq!(
        failure_of(&a, Work::write(a.region.sge(0..64), b.region.remote(0))),
        RETRIES_EXCEEDED
    );
    Ok(())
}

#[test]
fn each_outage_that_ends_in_time_leaves_the_retries_whole() -> Result<()> {
    let (a, b) = pair()?;
    for _ in 0..5 {
        b.device.set_port_enabled(false)?;
        a.qp.post(Work::write(a.region.sge(0..LEN), b.region.remote(0)))?;
        a.device.testbed().run_for(Duration::from_secs(2))?;
        b.device.set_port_enabled(true)?;
        a.cq.wait_ok()?;
    }
    assert_moved(&b.device.counters()?, &[("rx_write_requests", 5)]);
    Ok(())
}

/// Codes 1, 12 and 0 of the specification's table are 0.01, 0.64 and 655.36 ms.
#[test]
fn an_rnr_nak_makes_the_sender_wait_as_long_as_the_receiver_asks() -> Result<()> {
    for (min_rnr_timer, microseconds) in [(1, 10), (12, 640), (0, 655_360)] {
        let (a, b) = pair_with(&Connection { min_rnr_timer, ..Connection::default() })?;
        let wait = Duration::from_micros(microseconds);
        a.qp.post(Work::send(a.region.sge(0..9000)))?;
        // Seven retries mean no end, so more than seven must do no harm.
        a.device.testbed().run_for(wait * 41 / 2)?;
        b.qp.post_receive(0, &[b.region.sge(0..9000)])?;
        a.cq.wait_ok()?;
        assert_moved(&a.device.counters()?, &[("rnr_nak_retry_err", 21)]);
        assert_moved(&b.device.counters()?, &[("out_of_buffer", 21)]);
    }
    Ok(())
}

#[test]
fn a_write_with_immediate_data_counts_once_however_often_it_meets_no_receive() -> Result<()> {
    for len in [8, 9000] {
        let (a, b) = pair()?;
        a.qp.post(Work::write(a.region.sge(0..len), b.region.remote(0)).immediate(1))?;
        a.device.testbed().run_for(Duration::from_millis(1))?;
        b.qp.post_receive(0, &[])?;
        assert_eq!(b.cq.wait_ok()?.byte_count(), len);
        assert_bytes(&bytes(&b, 0..len), &bytes(&a, 0..len), len);
        assert_moved(&b.device.counters()?, &[("out_of_buffer", 2), ("rx_write_requests", 1)]);
    }
    Ok(())
}

/// The Q counters alone, since on a real card a loss may also cause CNPs.
fn transport_counters(end: &Endpoint) -> Result<Readings> {
    end.device.default_counter_set().read()
}

#[test]
fn a_lost_middle_packet_costs_one_nak_and_no_timeout() -> Result<()> {
    let (a, b) = pair()?;
    inject(&a.device, "packet card=0 opcode=RDMA_WRITE_MIDDLE nth=5 do=drop");
    a.run(Work::write(a.region.sge(0..LEN), b.region.remote(0)))?;
    assert_bytes(&bytes(&b, 0..LEN), &bytes(&a, 0..LEN), "WRITE");
    assert_moved(&transport_counters(&a)?, &[("packet_seq_err", 1)]);
    assert_moved(&transport_counters(&b)?, &[("out_of_sequence", 1), ("rx_write_requests", 1)]);
    Ok(())
}

#[test]
fn a_lost_acknowledgement_repeats_the_request_but_not_its_effect() -> Result<()> {
    let (a, b) = pair()?;
    inject(&a.device, "packet card=1 opcode=ATOMIC_ACKNOWLEDGE count=1 do=drop");
    b.region.buffer().store(0, 40u64);
    a.run(Work::fetch_add(a.region.sge(0..8), b.region.remote(0), 2))?;
    assert_eq!((a.region.buffer().load::<u64>(0), b.region.buffer().load::<u64>(0)), (40, 42));
    assert_moved(
        &transport_counters(&a)?,
        &[("roce_adp_retrans", 1), ("roce_slow_restart_cnps", 1)],
    );
    assert_moved(&transport_counters(&b)?, &[("duplicate_request", 1), ("rx_atomic_requests", 1)]);
    Ok(())
}

#[test]
fn a_lost_read_response_is_an_implied_nak_and_only_the_rest_is_read_again() -> Result<()> {
    let (a, b) = pair()?;
    inject(&a.device, "packet card=0 opcode=RDMA_READ_RESPONSE_MIDDLE nth=3 do=drop");
    b.run(Work::read(b.region.sge(0..8 * 4096), a.region.remote(0)))?;
    assert_bytes(&bytes(&b, 0..8 * 4096), &bytes(&a, 0..8 * 4096), "READ");
    assert_moved(&transport_counters(&b)?, &[("implied_nak_seq_err", 1)]);
    assert_moved(&transport_counters(&a)?, &[("duplicate_request", 1), ("rx_read_requests", 1)]);
    assert_eq!(a.device.vport_counters()?["transmitted_ib_unicast.packets"], 8 + 5);
    Ok(())
}

#[test]
fn an_unreliable_connection_loses_the_damaged_message_and_reuses_its_receive() -> Result<()> {
    let (a, b) = unconnected(ServiceType::UC)?;
    a.qp.connect(&b.qp, &Connection::default())?;
    let data = fill(a.region.buffer(), 1);
    inject(&a.device, "packet opcode=SEND_MIDDLE nth=2 do=drop");
    b.qp.post_receive(1, &[b.region.sge(0..LEN)])?;
    a.run(Work::send(a.region.sge(0..30_000)))?;
    a.run(Work::send(a.region.sge(1..20_001)))?;
    let received = b.cq.wait_ok()?;
    assert_eq!((received.id, received.byte_count()), (1, 20_000));
    assert_bytes(&bytes(&b, 0..20_000), &data[1..20_001], "the second message");
    Ok(())
}

/// Each message has more packets than a sender leaves unacknowledged.
#[test]
fn long_messages_survive_loss_and_congestion() -> Result<()> {
    const SIZE: usize = 3 << 20;
    let rules = ["every=997 do=drop", "every=1499 do=reorder", "every=3 do=ecn", "do=delay ms=20"];
    for rule in rules {
        let (left, right) = cards()?;
        let how = Connection { mtu: 256, psn: 0xff_f000, ..Connection::default() };
        let (a, b) = Endpoint::pair(&left, &right, SIZE, &how)?;
        inject(&left, &format!("packet {rule}"));
        let (local, remote) = (a.region.sge(0..SIZE), b.region.remote(0));
        b.qp.post_receive(0, &[b.region.sge(0..SIZE)])?;
        let requests = [Work::write(local, remote), Work::read(local, remote), Work::send(local)];
        for (seed, work) in (0..).step_by(2).zip(requests) {
            fill(a.region.buffer(), seed);
            fill(b.region.buffer(), seed + 1);
            a.qp.post(work)?;
            assert_eq!(a.cq.wait()?.status(), Ok(()), "{rule}, {seed}");
            assert_bytes(&bytes(&a, 0..SIZE), &bytes(&b, 0..SIZE), (rule, seed));
        }
    }
    Ok(())
}

/// The engine is one core, so each QP waits for the turns of all the others. That is no loss.
#[test]
fn many_busy_qps_on_a_slow_link_retransmit_nothing() -> Result<()> {
    let link = toml::from_str("rate = '10 Gb/s'").unwrap();
    let testbed =
        Testbed::with_scenario(&cxemu_emu::Scenario { cards: 2, link, ..Default::default() })?;
    let (left, right) = (testbed.probe(0)?, testbed.probe(1)?);
    // At this rate the 200 messages of one verb take 42 ms, well past the first retransmission.
    let connect = |_| Endpoint::pair(&left, &right, LEN, &Connection::default());
    let pairs = (0..200).map(connect).collect::<Result<Vec<_>>>()?;
    for verb in [Work::write, Work::read] {
        for (a, b) in &pairs {
            a.qp.post(verb(a.region.sge(0..LEN), b.region.remote(0)))?;
        }
        testbed.run_until_idle()?;
    }
    assert_moved(&left.counters()?, &[]);
    assert_moved(&right.counters()?, &[("rx_write_requests", 200), ("rx_read_requests", 200)]);
    Ok(())
}
