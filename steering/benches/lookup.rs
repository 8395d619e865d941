//! What a lookup costs, and how that changes with the number of rules.

#![allow(clippy::restriction, clippy::pedantic)]

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use cxemu_ifc::{FlowCounterId, FlowTableType, Qpn};
use cxemu_net::Packet;
use cxemu_steering::Verdict;
use rand::prelude::*;

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/engine/card.rs"]
mod card;
use card::*;

const RDMA_RX: FlowTableType = FlowTableType::RDMA_RX;

/// One entry for each QP, as `rdma statistic qp bind` makes them. Packets go to the busy QPs
/// in a random order. The entries share a counter, or each has its own.
fn exact_match(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("exact match");
    for (name, busy, counter_each) in [
        ("ten busy", 10, true),
        ("all busy, one counter", usize::MAX, false),
        ("all busy, a counter each", usize::MAX, true),
    ] {
        for entries in [10, 100_000] {
            let mut card = Card::new();
            let table = card.root(RDMA_RX, 0, None);
            let group = card.group(table, 0..=entries, &to_qp(ALL_QPS)).unwrap();
            let counters = card.counters.flows.allocate(entries.next_power_of_two()).unwrap();
            for qp in 0..entries {
                let counter = FlowCounterId(counters.0 + if counter_each { qp } else { 0 });
                card.add(table, group, qp, &to_qp(qp), &count(counter)).unwrap();
            }
            let mut qps: Vec<_> = (0..entries).collect();
            qps.shuffle(&mut StdRng::seed_from_u64(1));
            qps.truncate(busy);
            let mut qps = qps.iter().copied().cycle();
            let mut packet = train(write_to(0), 1, &[]);
            benches.bench_function(BenchmarkId::new(name, entries), |bencher| {
                bencher.iter(|| {
                    let Packet::Roce(train) = &mut packet else { unreachable!() };
                    train.header.destination = Qpn(qps.next().unwrap());
                    assert!(matches!(card.steer(RDMA_RX, black_box(&packet)), Verdict::Allow));
                });
            });
        }
    }
}

fn walks(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("walk");
    let mut run = |name, card: &mut Card, kind, packet: Packet| {
        benches.bench_function(name, |bencher| {
            bencher.iter(|| black_box(&mut *card).steer(kind, black_box(&packet)));
        });
    };
    let mut card = Card::new();
    let write = train(write_to(8), 1, &[]);
    run("no root", &mut card, RDMA_RX, write);
    card.optional_counters(7);
    run("six optional counters", &mut card, RDMA_RX, write);

    // mlx5e's VLAN, L2 and traffic-type tables.
    let mut rule = to_tir(1);
    let traffic_type =
        |version, protocol| outer(|h| h.with_ip_version(version).with_ip_protocol(protocol));
    let address = |high, low| outer(|h| h.with_dmac_47_16(high).with_dmac_15_0(low));
    for (level, matching) in [
        (2, (traffic_type(0xf, 0xff), traffic_type(4, 6))),
        (1, (address(!0, !0), address(0x0200_0000, 1))),
        (0, (outer(|h| h.with_cvlan_tag(true)), ANY)),
    ] {
        let table = card.root(FlowTableType::NIC_RX, level, None);
        card.rule(table, 0, matching, &rule);
        rule = to_table(table);
    }
    let mut frame = Vec::new();
    let ethernet = etherparse::PacketBuilder::ethernet2([2, 0, 0, 0, 0, 2], [2, 0, 0, 0, 0, 1]);
    let tcp = ethernet.ipv4([192, 0, 2, 2], [192, 0, 2, 1], 64).tcp(1000, 80, 0, 0);
    tcp.write(&mut frame, &[0; 1460]).unwrap();
    let frame = Packet::Frame(&frame);
    assert!(matches!(card.steer(FlowTableType::NIC_RX, &frame), Verdict::Forward { .. }));
    run("TCP frame through three tables", &mut card, FlowTableType::NIC_RX, frame);
}

criterion_group!(benches, exact_match, walks);
criterion_main!(benches);
