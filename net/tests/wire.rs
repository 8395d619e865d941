//! The RoCE v2 wire format, against real cards' frames and the specification's layouts.

#![allow(clippy::restriction, clippy::pedantic)]

mod common;

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

use common::*;
use cxemu_ifc::{MemoryKey, Qpn, Srqn};
use cxemu_net::wire::{Encoder, Invalid, OPERATION_NAMES, decode};
use cxemu_net::*;
use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use proptest::prelude::*;

const REAL_V2: [&str; 7] = ["cnp", "write", "ack", "send_vlan", "ack_vlan_1", "ack_vlan_2", "rtu"];
/// Where the BTH starts in an untagged IPv4 frame.
const BTH: usize = 42;
const REMOTE: Remote =
    Remote { address: 0x0102_0304_0506_0708, key: MemoryKey(0x090a_0b0c), len: 8 };

fn real(name: &str) -> Vec<u8> {
    let mut lines = include_str!("data/real-frames.txt").lines();
    let hex = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    hex::decode(hex).unwrap()
}

fn roce(frame: &[u8]) -> Train<'_> {
    match decode(frame) {
        Ok(Packet::Roce(train)) => train,
        other => panic!("no RoCE packet: {other:?}"),
    }
}

fn frames(packet: Packet, identification: u16) -> Vec<Vec<u8>> {
    let (mut encoder, mut frames) = (Encoder::default(), Vec::new());
    encoder.identification = identification;
    encoder.encode(&packet, |frame| frames.push(frame.to_vec())).unwrap();
    frames
}

fn encode(header: RoceHeader, payload: &[u8]) -> Vec<u8> {
    frames(train(header, 1, payload), 0).remove(0)
}

/// Gives an untagged IPv4 frame the right ICRC, worked out apart from the code under test.
fn reseal(frame: &mut [u8]) {
    let (body, icrc) = frame.split_last_chunk_mut().unwrap();
    let mut masked = [&[0xff; 8], &body[14..]].concat();
    for at in [1, 8, 10, 11, 26, 27, 32] {
        masked[8 + at] = 0xff;
    }
    *icrc = crc32fast::hash(&masked).to_le_bytes();
}

/// Every operation on every transport that has it, and whether it carries data.
fn every_operation() -> Vec<(Transport, Operation, bool)> {
    use {Acknowledgement::*, Position::*, Transport::*};
    let (mut all, msn) = (Vec::new(), 0xab_cdef);
    let mut add = |transports: &[Transport], operation, data| {
        all.extend(transports.iter().map(|&transport| (transport, operation, data)));
    };
    for position in [First, Middle, Last, Only] {
        let remote = if position.starts() { REMOTE } else { Remote::default() };
        let trailers = [Trailer::None, Trailer::Immediate(0xfeed_f00d)];
        for &trailer in &trailers[..1 + usize::from(position.ends())] {
            add(&[Rc, Uc, Xrc, Dc], Operation::Send { position, trailer }, true);
            add(&[Rc, Uc, Xrc, Dc], Operation::Write { position, remote, trailer }, true);
        }
        if position.ends() {
            let trailer = Trailer::Invalidate(REMOTE.key);
            add(&[Rc, Xrc, Dc], Operation::Send { position, trailer }, true);
        }
        let msn = if position == Middle { 0 } else { msn };
        add(&[Rc, Xrc, Dc], Operation::ReadResponse { position, msn }, true);
    }
    for kind in [Ack, NotReady(31), SequenceError, InvalidRequest, AccessError, OperationalError] {
        add(&[Rc, Xrc, Dc], Operation::Acknowledge { kind, msn }, false);
    }
    for atomic in [Atomic::CompareSwap { compare: 1, swap: 2 }, Atomic::FetchAdd(3)] {
        add(&[Rc, Xrc, Dc], Operation::Atomic { remote: REMOTE, atomic }, false);
    }
    for immediate in [None, Some(7)] {
        add(&[Ud], Operation::Datagram { q_key: 0x8001_0000, source: Qpn(9), immediate }, true);
    }
    add(&[Rc, Xrc, Dc], Operation::Read(REMOTE), false);
    add(&[Rc, Xrc, Dc], Operation::AtomicAcknowledge { original: u64::MAX - 1, msn }, false);
    add(&[Dc], Operation::Connect { key: u64::MAX - 2, serial: 5 }, false);
    add(&[Cnp], Operation::CongestionNotification, false);
    all
}

#[test]
fn real_frames_are_reproduced_byte_for_byte() {
    for name in REAL_V2 {
        let frame = real(name);
        let packet = roce(&frame);
        let id = if packet.header.route.vlan_tci.is_some() { 22 } else { 18 };
        let id = u16::from_be_bytes([frame[id], frame[id + 1]]);
        assert_eq!(Packet::Roce(packet).frame_len(), frame.len(), "{name}");
        assert_eq!(frames(Packet::Roce(packet), id), [frame], "{name}");
    }
}

#[test]
fn real_frames_mean_what_their_sources_say() {
    use Position::Only;
    let remote = Remote { address: 0x615e_b7c6_b000, key: MemoryKey(0x214), len: 64 };
    let trailer = Trailer::None;
    let ack = |msn| Operation::Acknowledge { kind: Acknowledgement::Ack, msn };
    let mad = Operation::Datagram { q_key: 0x8001_0000, source: Qpn::GSI, immediate: None };
    for (name, operation, qpn, psn, len) in [
        ("cnp", Operation::CongestionNotification, 0x118, 0, 0),
        ("write", Operation::Write { position: Only, remote, trailer }, 0x11, 0x12_3456, 64),
        ("ack", ack(3), 0x12, 0x12_3458, 0),
        ("send_vlan", Operation::Send { position: Only, trailer }, 0xde_aded, 0xfe_dfed, 192),
        ("ack_vlan_2", ack(4), 0xde_aded, 0xcf_7bf9, 0),
        ("rtu", mad, 1, 0x1cd, 256),
    ] {
        let frame = real(name);
        let Train { header, payload, .. } = roce(&frame);
        let found = (header.operation, header.destination, header.psn, payload.len());
        assert_eq!(found, (operation, Qpn(qpn), Psn::new(psn), len), "{name}");
        assert_eq!(header.ack_request, matches!(name, "write" | "send_vlan"), "{name}");
    }
    assert_eq!(roce(&real("cnp")).header.route.priority, 6);
    assert_eq!(roce(&real("rtu")).header.route.vlan_tci, Some(1));
}

#[test]
fn roce_v1_is_a_plain_frame() {
    for name in ["v1_write", "v1_ack"] {
        assert!(matches!(decode(&real(name)), Ok(Packet::Frame(_))));
    }
}

#[test]
fn the_icrc_catches_every_flipped_bit_that_it_covers() {
    let frame = real("write");
    for bit in BTH * 8..frame.len() * 8 {
        let mut damaged = frame.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let expected = (bit / 8 != BTH + 4).then_some(Invalid::Icrc);
        assert_eq!(decode(&damaged).err(), expected, "bit {bit}");
    }
}

#[test]
fn a_router_may_change_an_ipv6_packet_without_breaking_its_icrc() {
    let mut sent = header(1, 2);
    (sent.route.source, sent.route.destination) = (Ipv6Addr::from(1), Ipv6Addr::from(2));
    let mut routed = sent;
    (routed.route.traffic_class, routed.route.flow_label) = (0xfd, 0xf_ffff);
    routed.route.hop_limit = 1;
    let mut misrouted = sent;
    misrouted.route.destination = Ipv6Addr::from(3);
    let icrc = |header| *encode(header, b"data").last_chunk::<4>().unwrap();
    assert_eq!(icrc(sent), icrc(routed));
    assert_ne!(icrc(sent), icrc(misrouted));
}

/// No capture of these exists, so the bytes are those of the InfiniBand specification, chapter 9.
#[test]
fn extended_headers_have_the_specified_layout() {
    use {Acknowledgement::*, Operation as O, Position::*, Transport::*};
    let atomic = |atomic| O::Atomic { remote: REMOTE, atomic };
    let nak = |kind| O::Acknowledge { kind, msn: 5 };
    let swap = Atomic::CompareSwap { compare: 0xcc, swap: 0x55 };
    let write = O::Write { position: Only, remote: REMOTE, trailer: Trailer::Immediate(0x11) };
    let invalidate = O::Send { position: Last, trailer: Trailer::Invalidate(REMOTE.key) };
    let datagram = O::Datagram { q_key: 1, source: Qpn(2), immediate: Some(3) };
    for (transport, operation, opcode, expected) in [
        (Rc, O::Read(REMOTE), 0x0c, "0102030405060708 090a0b0c 00000008"),
        (Rc, atomic(swap), 0x13, "0102030405060708 090a0b0c 0000000000000055 00000000000000cc"),
        (Rc, O::AtomicAcknowledge { original: 9, msn: 5 }, 0x12, "00000005 0000000000000009"),
        (Rc, O::ReadResponse { position: First, msn: 5 }, 0x0d, "00000005"),
        (Rc, O::ReadResponse { position: Middle, msn: 5 }, 0x0e, ""),
        (Rc, nak(NotReady(12)), 0x11, "2c000005"),
        (Rc, nak(SequenceError), 0x11, "60000005"),
        (Rc, nak(InvalidRequest), 0x11, "61000005"),
        (Rc, nak(AccessError), 0x11, "62000005"),
        (Xrc, nak(OperationalError), 0xb1, "63000005"),
        (Xrc, invalidate, 0xb6, "00000077 090a0b0c"),
        (Uc, write, 0x2b, "0102030405060708 090a0b0c 00000008 00000011"),
        (Ud, datagram, 0x65, "00000001 00000002 00000003"),
    ] {
        let header = RoceHeader { transport, operation, xrc_srq: Srqn(0x77), ..header(1, 2) };
        let frame = encode(header, &[]);
        let extended = hex::encode(&frame[BTH + 12..header.frame_len(0) - 4]);
        assert_eq!((frame[BTH], extended), (opcode, expected.replace(' ', "")), "{operation:?}");
    }
}

#[test]
fn exactly_the_implemented_opcodes_are_decoded_and_have_names() {
    let sent: BTreeSet<u8> = every_operation()
        .into_iter()
        .map(|(transport, operation, _)| {
            RoceHeader { transport, operation, ..header(1, 2) }.opcode()
        })
        .collect();
    // 23 each for RC and XRC, 24 for DC, 12 for UC, 2 for UD, and the CNP.
    assert_eq!(sent.len(), 85);
    let is_known = |&opcode: &u8| {
        let mut frame = real("ack");
        frame[BTH] = opcode;
        reseal(&mut frame);
        decode(&frame).err() != Some(Invalid::Opcode(opcode))
    };
    assert_eq!(sent, (0..=255).filter(is_known).collect());
    // But for the CNP's, the top three bits of an opcode give only its transport.
    let operations = sent.iter().map(|&opcode| if opcode == 0x81 { opcode } else { opcode & 0x1f });
    let named: BTreeSet<u8> = OPERATION_NAMES.iter().map(|&(_, code)| code).collect();
    assert_eq!(named, operations.collect());
}

#[test]
fn a_train_becomes_consecutive_packets() {
    let first = RoceHeader { psn: Psn::new(0xff_ffff), ..header(1, 2) };
    let frames = frames(train(first, 3, b"aaaabbbbcccc"), 0xffff);
    let found: Vec<_> = frames
        .iter()
        .map(|frame| (roce(frame).header.psn.number(), &frame[18..20], &frame[54..58]))
        .collect();
    let expected: [(u32, &[u8], &[u8]); 3] =
        [(0xff_ffff, &[0xff, 0xff], b"aaaa"), (0, &[0, 0], b"bbbb"), (1, &[0, 1], b"cccc")];
    assert_eq!(found, expected);
}

#[test]
fn a_sound_icrc_does_not_excuse_a_bad_header() {
    for (at, byte, expected) in [
        (BTH, 0x15, Some(Invalid::Opcode(0x15))),
        (BTH, 0x31, Some(Invalid::Opcode(0x31))),
        (BTH, 0x0c, Some(Invalid::Length)),
        (BTH + 1, 0x41, Some(Invalid::Version)),
        (BTH + 1, 0x50, Some(Invalid::Length)),
        (BTH + 3, 0x01, Some(Invalid::Partition(0xff01))),
        (BTH + 12, 0x64, Some(Invalid::Syndrome(0x64))),
        (24, 0x00, Some(Invalid::IpHeader)),
        (39, 0x20, Some(Invalid::Length)),
        // A limited member of the partition, and the ACK that Soft-RoCE sends.
        (BTH + 2, 0x7f, None),
        (BTH + 12, 0x1f, None),
    ] {
        let mut frame = real("ack");
        frame[at] = byte;
        reseal(&mut frame);
        assert_eq!(decode(&frame).err(), expected, "{byte:#x} at {at}");
    }
}

#[test]
fn a_truncated_frame_is_never_taken_for_roce() {
    for frame in REAL_V2.map(real) {
        for len in 0..frame.len() {
            assert!(!matches!(decode(&frame[..len]), Ok(Packet::Roce(_))), "{len} bytes");
        }
    }
}

#[test]
fn the_grh_of_an_ipv4_packet_is_its_header_after_20_zeros() {
    let frame = real("rtu");
    let grh = roce(&frame).header.grh(256);
    assert_eq!(grh[..20], [0; 20]);
    // All but the identification and the checksum are as on the wire.
    for range in [0..4, 6..10, 12..20] {
        assert_eq!(grh[20..][range.clone()], frame[18..][range]);
    }
    assert_eq!(offload::checksum(&grh), 0xffff);
}

prop_compose! {
    fn routes()(
        addresses in any::<Option<(u128, u128)>>(),
        vlan_tci in any::<Option<u16>>(),
        (traffic_class, hop_limit, source_port) in any::<(u8, u8, u16)>(),
        flow_label in 0..1u32 << 20,
    ) -> Route {
        let priority = vlan_tci.map_or(traffic_class >> 5, |tci| (tci >> 13) as u8);
        let ipv4 =
            Route { vlan_tci, traffic_class, hop_limit, source_port, priority, ..header(1, 2).route };
        addresses.map_or(ipv4, |(source, destination)| {
            Route { source: source.into(), destination: destination.into(), flow_label, ..ipv4 }
        })
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_packet_survives_the_wire(
        route in routes(),
        (qpn, psn, srqn) in (0..1u32 << 24, any::<u32>(), 0..1u32 << 24),
        (ack_request, solicited) in any::<(bool, bool)>(),
        data in prop::collection::vec(any::<u8>(), 0..70),
    ) {
        for (transport, operation, has_data) in every_operation() {
            let (destination, psn) = (Qpn(qpn), Psn::new(psn));
            let mut header = RoceHeader {
                route, transport, operation, destination, psn, ack_request, solicited,
                xrc_srq: Srqn(0), initiator: Qpn(0), corrupt: false,
            };
            if transport == Transport::Xrc && !header.is_response() {
                header.xrc_srq = Srqn(srqn);
            }
            if transport == Transport::Dc && !header.is_response() {
                header.initiator = Qpn(srqn);
            }
            let data = if has_data { &data[..] } else { &[] };
            let frame = encode(header, data);
            prop_assert_eq!(frame.len(), header.frame_len(data.len()).max(60));
            let received = OwnedPacket::new(&Packet::Roce(roce(&frame)));
            prop_assert_eq!(received, OwnedPacket::new(&train(header, 1, data)));

            let outer = SlicedPacket::from_ethernet(&frame).unwrap();
            let Some(TransportSlice::Udp(udp)) = outer.transport else { panic!("not UDP") };
            prop_assert_eq!(udp.payload().len(), header.transport_len(data.len()));
            if let Some(NetSlice::Ipv6(ip)) = outer.net {
                prop_assert_eq!(ip.header().slice(), header.grh(data.len()));
            }
        }
    }

    #[test]
    fn damage_anywhere_is_refused_or_leaves_the_transport_as_it_was(
        name in prop::sample::select(&REAL_V2[..]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let original = real(name);
        let mut frame = original.clone();
        for (at, byte) in damage {
            frame[at.index(60)] = byte;
        }
        if let Ok(Packet::Roce(Train { header, .. })) = decode(&frame) {
            prop_assert_eq!(header, RoceHeader { route: header.route, ..roce(&original).header });
        }
    }

    #[test]
    fn random_transport_headers_are_refused_or_account_for_every_byte(
        words in prop::collection::vec(any::<[u8; 4]>(), 4..16),
        padding in 0..4u8,
    ) {
        let bytes = words.as_flattened();
        let mut frame = encode(header(1, 2), &bytes[12..]);
        frame[BTH + 4..][..bytes.len() - 4].copy_from_slice(&bytes[4..]);
        for opcode in 0..=255 {
            frame[BTH..BTH + 2].copy_from_slice(&[opcode, padding << 4]);
            reseal(&mut frame);
            if let Ok(packet) = decode(&frame) {
                prop_assert_eq!((roce(&frame).header.opcode(), packet.frame_len()), (opcode, frame.len()));
            }
        }
    }
}
