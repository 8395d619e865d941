//! Packets through tables like those that the drivers build.

use cxemu_ifc::*;
use cxemu_net::offload::Tunnel;
use cxemu_net::{Operation, Packet, Transport, ecn};
use cxemu_steering::{Miss, Rewrite, Rule, Target, Verdict};

use crate::card::*;

const RX: FlowTableType = FlowTableType::NIC_RX;
const FRAME: Packet = Packet::Frame(&[0; 60]);

fn forward(tirs: &[u32], flow_tag: u32) -> Verdict {
    Verdict::Forward { tirs: tirs.iter().map(|&tir| Tirn(tir)).collect(), flow_tag }
}

fn counted(card: &Card, counter: FlowCounterId) -> (u64, u64) {
    let tally = card.counters.flows.tally(counter);
    (tally.packets, tally.bytes)
}

#[test]
fn each_rdma_packet_lands_in_one_optional_counter() {
    let mut card = Card::new();
    let counters = card.optional_counters(7);
    for (qp, times) in [(7, 1), (8, 2)] {
        let mut marked = write_to(qp);
        marked.route.traffic_class = ecn::MARKED;
        let mut cnp = write_to(qp);
        (cnp.transport, cnp.operation) = (Transport::Cnp, Operation::CongestionNotification);
        let data = [0; 14 * 4096];
        let packets =
            [train(marked, 1, &data[..256]), train(cnp, 1, &[]), train(write_to(qp), 14, &data)];
        for packet in packets.repeat(times) {
            assert_eq!(card.steer(FlowTableType::RDMA_RX, &packet), Verdict::Allow);
        }
    }
    // Ethernet, IPv4, UDP, BTH and ICRC are 58 bytes, and a CNP has 16 more.
    let once = [(1, 256 + 58), (1, 74), (14, 14 * (4096 + 58))];
    let twice = once.map(|(packets, bytes)| (2 * packets, 2 * bytes));
    assert_eq!(counters.map(|counter| counted(&card, counter))[..], [once, twice].concat());
}

#[test]
fn only_received_ethernet_frames_count_their_fcs() {
    let mut card = Card::new();
    for (kind, bytes) in [(RX, 64), (FlowTableType::NIC_TX, 60), (FlowTableType::RDMA_TX, 60)] {
        assert_eq!(card.steer(kind, &FRAME), Verdict::Miss);
        let (table, counter) = (card.root(kind, 0, None), card.counter());
        card.rule(table, 0, (ANY, ANY), &count(counter));
        card.steer(kind, &FRAME);
        assert_eq!(counted(&card, counter), (1, bytes), "{kind}");
    }
}

#[test]
fn an_entry_counts_the_frame_that_reached_its_table() {
    let mut card = Card::new();
    let (before, after) = (card.counter(), card.counter());
    let second = card.table(FlowTableType::NIC_TX, 1, None);
    card.rule(second, 0, (ANY, ANY), &count(after));
    let wrap = Rewrite::Tunnel(Tunnel::WrapFrame(vec![0; 50]));
    let wrap = card.steering.create_rewrite(wrap).unwrap();
    let actions = FlowActions::FORWARD | FlowActions::COUNT | FlowActions::REFORMAT;
    let targets = [Target::Table(second.id), Target::Rewrite(wrap), Target::Counter(before)];
    let first = card.root(FlowTableType::NIC_TX, 0, None);
    card.rule(first, 0, (ANY, ANY), &Rule::new(actions, targets));
    assert_eq!(card.steer(first.kind, &FRAME), Verdict::Allow);
    assert_eq!([before, after].map(|counter| counted(&card, counter)), [(1, 60), (1, 60 + 50)]);
}

#[test]
fn a_rule_that_does_not_trap_keeps_its_copy_and_its_tag() {
    let mut card = Card::new();
    let kernel = card.table(RX, 9, None);
    let bypass = card.root(RX, 0, Some(kernel));
    let mut copy =
        Rule::new(FlowActions::FORWARD, [Target::Tir(Tirn(1)), Target::Table(kernel.id)]);
    copy.flow_tag = 0x77;
    card.rule(bypass, 0, (ANY, ANY), &copy);
    assert_eq!(card.steer(RX, &FRAME), forward(&[1], 0x77));
    card.rule(kernel, 5, (ANY, ANY), &to_tir(2));
    assert_eq!(card.steer(RX, &FRAME), forward(&[1, 2], 0x77));
    card.rule(kernel, 4, (ANY, ANY), &Rule::new(FlowActions::DROP, []));
    assert_eq!(card.steer(RX, &FRAME), forward(&[1], 0x77));
    card.steering.set_root(RX, Some(kernel.id)).unwrap();
    assert_eq!(card.steer(RX, &FRAME), Verdict::Drop);
}

#[test]
fn an_rdma_table_can_pass_its_misses_to_the_ethernet_tables() {
    let mut card = Card::new();
    let rdma = card.root(FlowTableType::RDMA_RX, 9, None);
    card.steering.set_miss(rdma, Miss::Ethernet).unwrap();
    card.rule(rdma, 0, (to_qp(ALL_QPS), to_qp(7)), &Rule::new(FlowActions::ALLOW, []));
    let ethernet = card.root(RX, 0, None);
    card.rule(ethernet, 0, (to_qp(ALL_QPS), to_qp(8)), &to_tir(1));
    let verdicts = [7, 8, 9].map(|qp| card.steer(rdma.kind, &train(write_to(qp), 1, &[])));
    assert_eq!(verdicts, [Verdict::Allow, forward(&[1], 0), Verdict::Drop]);
}

#[test]
fn the_longest_walk_passes_each_level_once() {
    let mut card = Card::new();
    let counter = card.counter();
    let mut next = card.root(RX, 255, None);
    for level in (0..255).rev() {
        let table = card.root(RX, level, None);
        let targets = [Target::Table(next.id), Target::Counter(counter)];
        card.rule(
            table,
            0,
            (ANY, ANY),
            &Rule::new(FlowActions::FORWARD | FlowActions::COUNT, targets),
        );
        next = table;
    }
    assert_eq!(card.steer(RX, &FRAME), Verdict::Miss);
    assert_eq!(counted(&card, counter).0, 255);
}

#[test]
fn steering_allocates_nothing() {
    let mut card = Card::new();
    card.optional_counters(7);
    let table = card.root(RX, 0, None);
    let addresses =
        outer(|h| h.with_src_ipv4_src_ipv6([0xff; 16]).with_dst_ipv4_dst_ipv6([0xff; 16]));
    card.rule(table, 0, (addresses, ANY), &to_tir(1));
    let mut steer = || {
        assert_eq!(card.steer(FlowTableType::RDMA_RX, &train(write_to(8), 1, &[])), Verdict::Allow);
        assert_eq!(card.steer(RX, &FRAME), forward(&[1], 0));
    };
    // A counter takes its memory when it first counts.
    steer();
    assert_eq!(allocation_counter::measure(steer).count_total, 0);
}
