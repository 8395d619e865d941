//! Each header field, against frames written out byte by byte.

use std::collections::BTreeSet;

use cxemu_ifc::*;
use cxemu_net::Packet;
use cxemu_steering::{Error, Source, Verdict, VportAddress};
use proptest::prelude::*;

use crate::card::*;
use crate::model::config;

const MACS: &[u8] = &[2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2];
const SOURCE_V6: [u8; 16] = 0x2001_0db8_0000_0000_0000_0000_0000_0002_u128.to_be_bytes();
const DESTINATION_V6: [u8; 16] = 0x2001_0db8_0000_0000_0000_0000_0000_0001_u128.to_be_bytes();
const SENDER: Qpn = Qpn(0xabcdef);
const SOURCE: Source = Source {
    queue: SENDER,
    vhca_port: 1,
    vport: VportAddress { eswitch: 3, number: VportNumber(5) },
    metadata: 0x8000_0007,
};
/// Port 49153 to 4791; then a BTH with opcode 7 (RC WRITE middle) for QP 0x123456, and an ICRC.
const UDP_BTH: &[u8] = &[
    0xc0, 1, 0x12, 0xb7, 0, 24, 0, 0, 7, 0, 0xff, 0xff, 0, 0x12, 0x34, 0x56, 0, 0, 0, 0, 0, 0, 0, 0,
];
/// Port 1000 to 80, with NS, ACK and SYN.
const TCP: &[u8] = &[0x03, 0xe8, 0, 80, 0, 0, 0, 0, 0, 0, 0, 0, 0x51, 0x12, 0, 0, 0, 0, 0, 0];

fn fields() -> impl Iterator<Item = (usize, &'static Field)> {
    let sections = FteMatchParam::DESCRIPTION.fields.iter();
    sections.flat_map(|s| s.nested.unwrap().fields.iter().map(move |field| (s.offset, field)))
}

fn bit_mask(bits: impl IntoIterator<Item = usize>) -> FteMatchParam {
    let mut mask = ANY;
    bits.into_iter().for_each(|bit| mask.0[bit / 8] |= 0x80 >> (bit % 8));
    mask
}

fn declared_bits() -> impl Iterator<Item = usize> {
    fields().flat_map(|(base, field)| base + field.offset..base + field.offset + field.width)
}

/// Whether the packet has exactly these fields, and zero in all others.
fn has_fields(packet: &Packet, value: FteMatchParam) -> bool {
    let mut card = Card::new();
    let table = card.root(FlowTableType::NIC_TX, 0, None);
    let rule = count(card.counter());
    card.rule(table, 0, (bit_mask(declared_bits()), value), &rule);
    card.steering.steer(table.kind, packet, SOURCE, &mut card.counters) == Verdict::Allow
}

fn ipv4(protocol: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    let len = 20 + payload.len() as u8;
    let header = [0x45, 0x6b, 0, len, 0, 0, flags, 0, 64, protocol, 0, 0];
    [&[0x08, 0x00], &header[..], &[192, 0, 2, 2, 192, 0, 2, 1], payload].concat()
}

fn ipv6(next: u8, payload: &[u8]) -> Vec<u8> {
    let header = [0x66, 0xb9, 0x87, 0x65, 0, payload.len() as u8, next, 64];
    [&[0x86, 0xdd], &header[..], &SOURCE_V6, &DESTINATION_V6, payload].concat()
}

fn frame(tags: &[u8], rest: &[u8]) -> Vec<u8> {
    let mut frame = [MACS, tags, rest].concat();
    frame.resize(frame.len().max(60), 0);
    frame
}

/// Frames, and the fields that each has.
fn frames() -> [(Vec<u8>, FteMatchParam); 7] {
    let macs = FteMatchSetLyr24::default().with_dmac_47_16(0x0200_0000).with_dmac_15_0(1);
    let macs = macs.with_smac_47_16(0x0200_0000).with_smac_15_0(2);
    let ip = macs.with_ip_dscp(26).with_ip_ecn(3).with_ttl_hoplimit(64);
    let v4 = (ip.with_ethertype(0x0800).with_ip_version(4))
        .with_src_ipv4_src_ipv6(0xc000_0202_u128.to_be_bytes())
        .with_dst_ipv4_dst_ipv6(0xc000_0201_u128.to_be_bytes());
    let v6 = ip.with_ethertype(0x86dd).with_ip_version(6);
    let v6 = v6.with_src_ipv4_src_ipv6(SOURCE_V6).with_dst_ipv4_dst_ipv6(DESTINATION_V6);
    let udp =
        |h: FteMatchSetLyr24| h.with_ip_protocol(17).with_udp_sport(49153).with_udp_dport(4791);
    let tcp = |h: FteMatchSetLyr24| {
        h.with_ip_protocol(6).with_tcp_sport(1000).with_tcp_dport(80).with_tcp_flags(0x112)
    };
    let tagged = udp(v6).with_cvlan_tag(true).with_first_prio(3).with_first_vid(0x123);
    let stacked = tcp(v4).with_svlan_tag(true).with_first_cfi(true).with_first_vid(7);
    let plain = FteMatchSetMisc::default().with_source_sqn(SENDER).with_source_vhca_port(1);
    let plain = plain.with_source_eswitch_owner_vhca_id(3).with_source_port(VportNumber(5));
    let marked =
        ANY.with_misc_parameters_2(ANY.misc_parameters_2().with_metadata_reg_c_0(0x8000_0007));
    let bth = plain.with_bth_opcode(7).with_bth_dst_qp(Qpn(0x123456));
    let label = |misc: FteMatchSetMisc| misc.with_outer_ipv6_flow_label(0x98765);
    let hop_by_hop = [&[6, 0, 1, 4, 0, 0, 0, 0], TCP].concat();
    [
        (frame(&[], &ipv4(17, 0x40, UDP_BTH)), udp(v4), bth),
        (frame(&[0x81, 0, 0x61, 0x23], &ipv6(17, UDP_BTH)), tagged, label(bth)),
        (frame(&[0x88, 0xa8, 0x10, 7, 0x81, 0, 0xe0, 9], &ipv4(6, 0, TCP)), stacked, plain),
        (frame(&[], &ipv6(0, &hop_by_hop)), tcp(v6), label(plain)),
        (frame(&[], &ipv4(6, 0x20, TCP)), v4.with_ip_protocol(6).with_frag(true), plain),
        (frame(&[], &ipv4(6, 0, &TCP[..8])), v4.with_ip_protocol(6), plain),
        (frame(&[], &[0x08, 0x06]), macs.with_ethertype(0x0806), plain),
    ]
    .map(|(bytes, outer, misc)| {
        (bytes, marked.with_outer_headers(outer).with_misc_parameters(misc))
    })
}

#[test]
fn frames_have_the_fields_of_their_headers() {
    for (number, (bytes, value)) in frames().iter().enumerate() {
        assert!(has_fields(&Packet::Frame(bytes), *value), "frame {number}");
    }
}

#[test]
fn a_train_has_the_fields_of_its_frames() {
    let [(_, over_ipv4), (_, over_ipv6), ..] = frames();
    let mut header = write_to(0x123456);
    header.route.traffic_class = 0x6b;
    header.route.flow_label = 0x98765;
    assert!(has_fields(&train(header, 2, &[0; 512]), over_ipv4));
    (header.route.source, header.route.destination) = (SOURCE_V6.into(), DESTINATION_V6.into());
    header.route.vlan_tci = Some(0x6123);
    assert!(has_fields(&train(header, 2, &[0; 512]), over_ipv6));
}

#[test]
fn every_bit_of_a_value_decides_a_match() {
    let [(bytes, value), ..] = frames();
    for bit in declared_bits() {
        let mut wrong = value;
        wrong.0[bit / 8] ^= 0x80 >> (bit % 8);
        assert!(!has_fields(&Packet::Frame(&bytes), wrong), "bit {bit:#x}");
    }
}

#[test]
fn every_field_that_can_be_masked_is_filled_by_some_frame() {
    for (base, field) in fields() {
        let mask = bit_mask(base + field.offset..base + field.offset + field.width);
        let fills = |value: &FteMatchParam| value.0.iter().zip(mask.0).any(|(a, b)| a & b != 0);
        assert!(frames().iter().any(|(_, value)| fills(value)), "{}", field.name);
    }
}

#[test]
fn a_mask_on_any_other_bit_is_refused() {
    let mut card = Card::new();
    let table = card.table(FlowTableType::NIC_RX, 0, None);
    let declared: BTreeSet<_> = declared_bits().collect();
    for bit in (0..4096).filter(|bit| !declared.contains(bit)) {
        let made = card.steering.create_group(table, 0..=0, 1 << (bit / 512), &bit_mask([bit]));
        assert_eq!(made, Err(Error::UnsupportedField), "bit {bit:#x}");
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_damaged_frame_still_matches_on_its_address(
        number in 0..7_usize,
        len in 12..120_usize,
        damage in prop::collection::vec((12..120_usize, any::<u8>()), 0..6),
    ) {
        let mut bytes = frames()[number].0.clone();
        bytes.resize(120, 0);
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        let mut card = Card::new();
        let table = card.root(FlowTableType::NIC_RX, 0, None);
        let address = |low| outer(|h| h.with_dmac_15_0(low));
        let rule = count(card.counter());
        card.rule(table, 0, (address(0xffff), address(1)), &rule);
        prop_assert_eq!(card.steer(table.kind, &Packet::Frame(&bytes[..len])), Verdict::Allow);
    }
}
