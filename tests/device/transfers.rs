//! SEND, WRITE and READ on connected QPs: the bytes, their order and their completions.

use std::net::Ipv4Addr;

use cxemu_ifc::WqeOpcode;

use crate::support::*;

/// Sizes around a segment, a WQE block, each MTU and a page, and some that fit none.
const SIZES: [usize; 16] =
    [0, 1, 3, 15, 63, 65, 255, 256, 257, 1023, 4095, 4096, 4097, 12_289, 65_537, 200_003];

/// Moves each size with each verb, and compares all of the memory that it could have touched.
fn exchange(a: &Endpoint, b: &Endpoint, reads: bool) -> Result<()> {
    let source = fill(a.region.buffer(), 2);
    for len in SIZES {
        let (from, to) = (7..7 + len, 4090..4090 + len);
        let mut expected = vec![0; to.end + 4200];
        expected[to.clone()].copy_from_slice(&source[from.clone()]);
        let check = |verb| {
            assert_bytes(&bytes(b, 0..expected.len()), &expected, (verb, len));
            b.region.buffer().write(0, &vec![0; expected.len()]);
        };

        a.run(Work::write(a.region.sge(from.clone()), b.region.remote(to.start)))?;
        settle(&a.device)?;
        check("WRITE");

        b.qp.post_receive(5, &[b.region.sge(to.start..LEN)])?;
        a.run(Work::send(a.region.sge(from.clone())))?;
        let received = b.cq.wait_ok()?;
        assert_eq!((received.id, received.byte_count()), (5, len));
        assert_eq!((received.cqe.opcode(), received.cqe.qpn()), (CqeOpcode::SEND, b.qp.number()));
        check("SEND");

        if reads {
            let read = b.run(Work::read(b.region.sge(to), a.region.remote(from.start)))?;
            assert_eq!((read.cqe.wqe_opcode(), read.byte_count()), (WqeOpcode::READ, len));
            check("READ");
        }
    }
    Ok(())
}

#[test]
fn odd_sizes_arrive_intact_at_every_mtu() -> Result<()> {
    for mtu in [256, 512, 1024, 2048, 4096] {
        let (a, b) = pair_with(&Connection { mtu, ..Connection::default() })?;
        exchange(&a, &b, true)?;
    }
    Ok(())
}

#[test]
fn both_ends_can_be_on_one_card() -> Result<()> {
    let device = card()?;
    let (a, b) = Endpoint::pair(&device, &device, LEN, &Connection::default())?;
    exchange(&a, &b, true)
}

#[test]
fn a_qp_can_be_connected_to_itself() -> Result<()> {
    let end = Endpoint::new(&card()?, ServiceType::RC, 20_000)?;
    end.qp.connect_one_way(&end.qp, &Connection::default())?;
    let data = fill(end.region.buffer(), 3);
    end.run(Work::write(end.region.sge(0..9000), end.region.remote(10_000)))?;
    assert_bytes(&bytes(&end, 10_000..19_000), &data[..9000], "WRITE");
    Ok(())
}

#[test]
fn an_unreliable_connection_sends_and_writes() -> Result<()> {
    let (a, b) = unconnected(ServiceType::UC)?;
    a.qp.connect(&b.qp, &Connection { mtu: 1024, ..Connection::default() })?;
    exchange(&a, &b, false)?;
    assert_eq!(b.device.vport_counters()?["transmitted_ib_unicast.packets"], 0, "no ACKs");
    assert_eq!(
        failure_of(&a, Work::read(a.region.sge(0..8), b.region.remote(0))).syndrome,
        CqeSyndrome::LOCAL_QP_OPERATION
    );
    Ok(())
}

/// A 64-byte WRITE has Ethernet 14, IP, UDP 8, BTH 12, RETH 16, the data and ICRC 4.
#[test]
fn ipv6_and_vlan_gids_carry_traffic_with_their_own_headers() -> Result<()> {
    const TAGGED: GidIndex = GidIndex(200);
    for (gid, frame) in [(GidIndex::IPV4, 138), (GidIndex::IPV6, 158), (TAGGED, 142)] {
        let (left, right) = cards()?;
        left.set_gid(TAGGED, Ipv4Addr::new(198, 51, 100, 1).into(), Some(100))?;
        right.set_gid(TAGGED, Ipv4Addr::new(198, 51, 100, 2).into(), Some(100))?;
        let (a, b) = Endpoint::pair(&left, &right, LEN, &Connection { gid, ..Default::default() })?;
        a.run(Work::write(a.region.sge(0..64), b.region.remote(0)))?;
        assert_eq!(left.vport_counters()?["transmitted_ib_unicast.octets"], frame);
        exchange(&a, &b, true)?;
    }
    Ok(())
}

#[test]
fn thirty_buffers_are_gathered_and_scattered() -> Result<()> {
    let (a, mut b) = unconnected(ServiceType::RC)?;
    b.qp =
        b.pd.create_qp(&QpOptions { receive_sges: 32, ..QpOptions::new(ServiceType::RC, &b.cq) })?;
    a.qp.connect(&b.qp, &Connection { mtu: 1024, ..Connection::default() })?;
    let source = fill(a.region.buffer(), 4);
    // The same lengths, in opposite orders, so that no boundary lines up.
    let lengths: Vec<usize> = (0..30).map(|n| 1 + n * n * 7).collect();
    let spread = |(n, len): (usize, &usize)| 8191 * (29 - n)..8191 * (29 - n) + len;
    let from: Vec<_> = lengths.iter().enumerate().map(spread).collect();
    let to: Vec<_> = lengths.iter().rev().enumerate().map(spread).collect();
    let gather: Vec<Sge> = from.iter().map(|range| a.region.sge(range.clone())).collect();
    let scatter: Vec<Sge> = to.iter().map(|range| b.region.sge(range.clone())).collect();
    let message: Vec<u8> = from.iter().flat_map(|range| source[range.clone()].to_vec()).collect();
    let scattered = || to.iter().flat_map(|range| bytes(&b, range.clone())).collect::<Vec<u8>>();

    b.qp.post_receive(0, &scatter)?;
    a.run(Work::send(&gather[..]))?;
    assert_eq!(b.cq.wait_ok()?.byte_count(), message.len());
    assert_bytes(&scattered(), &message, "SEND");

    a.run(Work::write(&gather[..], b.region.remote(3)))?;
    assert_bytes(&bytes(&b, 3..3 + message.len()), &message, "WRITE");

    b.run(Work::read(&scatter[..], a.region.remote(5)))?;
    assert_bytes(&scattered(), &source[5..5 + message.len()], "READ");
    Ok(())
}

/// The WQEs have every size from one block to sixteen, so they wrap at every place in the ring.
#[test]
fn inline_data_of_every_length_arrives() -> Result<()> {
    let (a, b) = pair_with(&Connection { mtu: 256, ..Connection::default() })?;
    for len in 0..=972 {
        let data = pattern(len, len as u64);
        a.run(Work::write(Data::Inline(&data), b.region.remote(0)))?;
        b.qp.post_receive(0, &[b.region.sge(1000..2000)])?;
        a.run(Work::send(Data::Inline(&data)))?;
        assert_eq!(b.cq.wait_ok()?.byte_count(), len);
        assert_eq!((bytes(&b, 0..len), bytes(&b, 1000..1000 + len)), (data.clone(), data));
    }
    Ok(())
}

#[test]
fn immediate_data_consumes_a_receive() -> Result<()> {
    let (a, b) = pair()?;
    for len in [0, 100, 10_000] {
        b.qp.post_receive(1, &[])?;
        b.qp.post_receive(2, &[b.region.sge(20_000..30_000)])?;
        a.run(Work::write(a.region.sge(0..len), b.region.remote(0)).immediate(0x0102_0304))?;
        a.run(Work::send(a.region.sge(0..len)).immediate(0xfffe_fdfc))?;
        let seen = |it: Completion| (it.id, it.cqe.opcode(), it.immediate(), it.byte_count());
        assert_eq!(seen(b.cq.wait_ok()?), (1, CqeOpcode::WRITE_IMMEDIATE, Some(0x0102_0304), len));
        assert_eq!(seen(b.cq.wait_ok()?), (2, CqeOpcode::SEND_IMMEDIATE, Some(0xfffe_fdfc), len));
        assert_bytes(&bytes(&b, 0..len), &bytes(&a, 0..len), len);
    }
    Ok(())
}

#[test]
fn an_empty_write_or_read_needs_no_valid_rkey() -> Result<()> {
    let (a, _b) = pair()?;
    let nowhere = Remote { key: MemoryKey(0), address: 0 };
    a.run(Work::write(Data::List(&[]), nowhere))?;
    a.run(Work::read(Data::List(&[]), nowhere)).map(drop)
}

#[test]
fn only_signalled_requests_complete_and_they_do_so_in_order() -> Result<()> {
    let (a, b) = pair()?;
    a.qp.post_all((0..60).map(|id| {
        let work = match id % 4 {
            0 => Work::read(a.region.sge(0..20_000), b.region.remote(0)),
            1 => Work::nop(),
            _ => Work::write(a.region.sge(50_000..50_010), b.region.remote(50_000)),
        };
        work.id(id).signalled(id % 3 == 0)
    }))?;
    assert_eq!(outcomes(&a)?, (0..60).step_by(3).map(|id| (id, Ok(()))).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_fenced_write_sends_what_an_earlier_read_fetched() -> Result<()> {
    let (a, b) = pair()?;
    let data = fill(b.region.buffer(), 5);
    let (local, end) = (a.region.sge(0..100_000), 100_000);
    let write = Work::write(local, b.region.remote(end)).fenced();
    a.qp.post_all([Work::read(local, b.region.remote(0)).signalled(false), write])?;
    a.cq.wait_ok()?;
    assert_bytes(&bytes(&b, end..2 * end), &data[..end], "the copy");
    Ok(())
}

#[test]
fn a_read_sees_an_earlier_write() -> Result<()> {
    let (a, b) = pair()?;
    let write = Work::write(a.region.sge(0..100_000), b.region.remote(0)).signalled(false);
    a.qp.post_all([write, Work::read(a.region.sge(100_000..200_000), b.region.remote(0))])?;
    a.cq.wait_ok()?;
    assert_bytes(&bytes(&a, 100_000..200_000), &bytes(&a, 0..100_000), "the echo");
    Ok(())
}

#[test]
fn reads_beyond_the_outstanding_limit_wait_their_turn() -> Result<()> {
    for reads in [1, 2, 16] {
        let (a, b) = pair_with(&Connection { reads, ..Connection::default() })?;
        let part = |n: usize| n * 5000..(n + 1) * 5000;
        b.qp.post_all(
            (0..50).map(|n| Work::read(b.region.sge(part(n)), a.region.remote(n * 5000))),
        )?;
        assert_eq!(outcomes(&b)?, [(0, Ok(())); 50]);
        assert_bytes(&bytes(&b, 0..250_000), &bytes(&a, 0..250_000), reads);
        assert_moved(&a.device.counters()?, &[("rx_read_requests", 50)]);
    }
    Ok(())
}

#[test]
fn queue_counters_wrap_at_16_bits() -> Result<()> {
    let (a, b) = pair()?;
    for batch in 0..700 {
        let ids = batch * 100..(batch + 1) * 100;
        ids.clone().try_for_each(|id| b.qp.post_receive(id, &[b.region.sge(0..8)]))?;
        a.qp.post_all(ids.clone().map(|id| Work::send(a.region.sge(0..8)).id(id)))?;
        for id in ids {
            assert_eq!((a.cq.wait_ok()?.id, b.cq.wait_ok()?.id), (id, id));
        }
    }
    Ok(())
}

#[test]
fn a_gibibyte_arrives_while_commands_and_other_qps_are_served() -> Result<()> {
    const GIB: usize = 1 << 30;
    // The source repeats a pattern whose length is prime, so that misplaced data shows.
    const PERIOD: usize = 4_194_301;
    let (a, b) = pair()?;
    let (c, d) = Endpoint::pair(&a.device, &b.device, 64, &Connection::default())?;
    let period = a.pd.alloc_region(PERIOD)?;
    let data = fill(period.buffer(), 6);
    let source = a.pd.create_indirect_key(&[period.sge(0..PERIOD); 257], Access::empty())?;
    let target = b.pd.register(&b.device.memory().buffer(GIB, Paging::Huge)?, Access::all())?;

    a.qp.post(Work::write(source.sge(0..GIB), target.remote(0)))?;
    let started = || Ok((target.buffer().read(0..64) == data[..64]).then_some(()));
    a.device.testbed().run_until("the WRITE started", started)?;
    a.device.run(&Command::bare(Opcode::NOP))?;
    b.device.run(&Command::bare(Opcode::NOP))?;
    c.run(Work::write(c.region.sge(0..64), d.region.remote(0)))?;
    assert_eq!(target.buffer().read(GIB / 16..GIB / 16 + 64), [0; 64], "served early on");

    a.cq.wait_ok()?;
    for start in (0..GIB).step_by(PERIOD) {
        let len = PERIOD.min(GIB - start);
        assert!(target.buffer().read(start..start + len) == data[..len], "bytes from {start}");
    }
    assert_moved(&b.device.counters()?, &[("rx_write_requests", 2)]);

    let too_long = failure_of(&a, Work::write(source.sge(0..GIB + 1), target.remote(0)));
    assert_eq!(too_long.syndrome, CqeSyndrome::LOCAL_LENGTH);
    Ok(())
}
