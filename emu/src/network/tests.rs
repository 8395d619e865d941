use std::net::Ipv6Addr;

use cxemu_ifc::Srqn;
use cxemu_net::*;

use super::*;
use crate::Rule;

const SENDER: Qpn = Qpn(0x100);
const RECEIVER: Qpn = Qpn(0x200);
const PLAIN: u32 = u32::MAX;

fn stations(rules: &[&str]) -> Stations {
    let mut faults = Faults::new(0);
    for rule in rules {
        faults.add(Rule::parse(&format!("packet {rule}")).unwrap()).unwrap();
    }
    Stations::new(Vec::new(), 1, 0, faults, Capture::default())
}

/// Middle packets of a WRITE from PSN 10 on, of one byte each, which is the PSN.
fn train(count: u32) -> Packet<'static> {
    let route = Route {
        destination_mac: Mac::default(),
        source_mac: Mac::default(),
        vlan_tci: None,
        source: Ipv6Addr::LOCALHOST,
        destination: Ipv6Addr::LOCALHOST,
        traffic_class: ecn::CAPABLE,
        hop_limit: 64,
        flow_label: 0,
        source_port: 0xc000,
        priority: 0,
    };
    let (position, remote, trailer) = (Position::Middle, Remote::default(), Trailer::None);
    let header = RoceHeader {
        route,
        transport: Transport::Rc,
        operation: Operation::Write { position, remote, trailer },
        destination: RECEIVER,
        psn: Psn::new(10),
        ack_request: false,
        solicited: false,
        xrc_srq: Srqn(0),
        initiator: Qpn(0),
        corrupt: false,
    };
    let payload = Payload::Bytes(&[10, 11, 12, 13, 14][..count as usize]);
    Packet::Roce(Train::new(header, count, payload))
}

/// The first PSN and the length of a train, whose payload must have stayed with its PSNs.
fn summary(packet: Packet) -> (u32, u32) {
    let Packet::Roce(train) = packet else { return (PLAIN, 1) };
    let (psn, mut bytes) = (train.header.psn.number(), Vec::new());
    train.payload.append_to(&mut bytes).unwrap();
    assert!(bytes.into_iter().map(u32::from).eq(psn..psn + train.count));
    (psn, train.count)
}

fn hop(direction: Direction) -> Hop {
    let site = PacketSite { function: FunctionId::card(0), direction };
    Hop { site, sender: SENDER, loopback: false, port: Some(0), crossing: Crossing::default() }
}

fn pass(stations: &mut Stations, direction: Direction, packet: Packet) -> Vec<(u32, u32)> {
    let mut passed = Vec::new();
    stations.pass(Time(0), hop(direction), packet, |_, _, packet| passed.push(summary(packet)));
    passed
}

#[test]
fn a_train_is_split_only_where_a_rule_matches() {
    let whole = &[(10, 5)][..];
    for (rule, expected) in [
        ("dir=rx do=drop", whole),
        ("card=1 do=drop", whole),
        ("function=1 do=drop", whole),
        ("function=0 do=drop", &[]),
        ("qp=0x200 do=drop", whole),
        ("kind=plain do=drop", whole),
        ("opcode=SEND_MIDDLE do=drop", whole),
        ("opcode=0x27 do=drop", whole),
        ("psn=9 do=drop", whole),
        ("psn=15 do=drop", whole),
        ("qp=0x100 opcode=7 do=drop", &[]),
        ("psn=12 do=drop", &[(10, 2), (13, 2)]),
        ("opcode=rdma_write_middle nth=2 do=drop", &[(10, 1), (12, 3)]),
        ("psn=14 do=duplicate", &[(10, 4), (14, 1), (14, 1)]),
        ("psn=11 do=reorder", &[(10, 1), (12, 1), (11, 1), (13, 2)]),
        ("do=reorder", &[(11, 1), (10, 1), (13, 1), (12, 1)]),
    ] {
        assert_eq!(pass(&mut stations(&[rule]), Direction::Tx, train(5)), expected, "{rule}");
    }
}

#[test]
fn a_psn_is_found_wherever_a_train_starts_and_when_it_wraps() {
    for first in [0xfe, 0x1234, 0xff_fffd] {
        let Packet::Roce(mut train) = train(5) else { unreachable!() };
        train.header.psn = Psn::new(first);
        for place in 0..6 {
            let faults =
                stations(&[&format!("psn={} do=drop", (first + place) % (1 << 24))]).faults;
            let found = faults.first_match(hop(Direction::Tx).site, SENDER, &Packet::Roce(train));
            assert_eq!(found, (place < 5).then_some(place), "{first:#x}");
        }
    }
}

#[test]
fn the_receivers_qp_is_the_destination() {
    assert_eq!(pass(&mut stations(&["dir=rx qp=0x200 do=drop"]), Direction::Rx, train(5)), []);
}

#[test]
fn a_plain_frame_meets_only_rules_that_name_no_header() {
    let frame = Packet::Frame(&[0; 60]);
    let mut roce_only = stations(&["qp=0x100 do=drop", "kind=roce do=drop", "do=ecn"]);
    assert_eq!(pass(&mut roce_only, Direction::Tx, frame), [(PLAIN, 1)]);
    assert_eq!(roce_only.faults.unfired().len(), 3);
    assert_eq!(pass(&mut stations(&["do=drop"]), Direction::Tx, frame), []);
}

#[test]
fn only_the_chosen_packets_are_marked() {
    let mut marks = Vec::new();
    stations(&["every=2 do=ecn"]).pass(Time(0), hop(Direction::Tx), train(5), |_, _, packet| {
        marks.push(matches!(packet, Packet::Roce(train) if train.header.route.is_marked()));
    });
    assert_eq!(marks, [false, true, false, true, false]);
}

#[test]
fn held_packets_come_due_in_order() {
    let mut stations = stations(&["count=2 do=delay us=7", "psn=12 do=reorder"]);
    assert_eq!(pass(&mut stations, Direction::Tx, train(3)), []);
    let mut due = |at| {
        let packets = std::iter::from_fn(|| stations.held.take_due(Time(at)));
        packets.map(|(_, held)| summary(held.packet()).0).collect::<Vec<_>>()
    };
    assert_eq!([due(6_999), due(7_000), due(1_000_000)], [vec![], vec![10, 11], vec![12]]);
    assert_eq!(pass(&mut stations, Direction::Tx, train(2)), [(10, 2)]);
}

#[test]
fn senders_wait_while_too_much_is_held() {
    let mut stations = stations(&["do=delay ms=1"]);
    let frame = vec![0; 8192];
    let mut fill = |mebibytes: usize| {
        for _ in 0..mebibytes * 128 {
            pass(&mut stations, Direction::Tx, Packet::Frame(&frame));
        }
        stations.held.room_at()
    };
    assert_eq!([fill(32), fill(32)], [Time(0), Time(1_000_000)]);
}
