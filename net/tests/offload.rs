//! Offloads, against frames that etherparse builds and against published vectors.

#![allow(clippy::restriction, clippy::pedantic)]

mod common;

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;

use cxemu_net::offload::{FieldChange, HeaderField, Tunnel};
use cxemu_net::offload::{L3, L4, Malformed, Run, Transmit, checksum, inspect, toeplitz};
use cxemu_net::{OwnedPacket, Packet};
use etherparse::{IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder, TcpHeader, VlanId};
use proptest::prelude::*;

const CHECKSUMS: Transmit =
    Transmit { l3_checksum: true, l4_checksum: true, mss: None, vlan_tci: None };

#[derive(Clone, Copy, Debug, Default)]
struct Shape {
    ipv6: bool,
    udp: bool,
    vlan: Option<u16>,
    ecn: u8,
    id: u16,
    no_ip_options: bool,
    sequence: u32,
    cwr: bool,
    fin_and_psh: bool,
    ack: bool,
}

impl Shape {
    fn build(self, data: &[u8]) -> Vec<u8> {
        let ip = if self.ipv6 {
            let (source, destination, traffic_class) = ([0x20; 16], [0x30; 16], self.ecn);
            let header = Ipv6Header { source, destination, traffic_class, ..Default::default() };
            IpHeaders::Ipv6(header, Default::default())
        } else {
            let mut header =
                Ipv4Header::new(0, 64, IpNumber::TCP, [192, 0, 2, 1], [192, 0, 2, 2]).unwrap();
            (header.identification, header.ecn) = (self.id, self.ecn.try_into().unwrap());
            if !self.no_ip_options {
                header.options = [1, 1, 1, 0].into();
            }
            IpHeaders::Ipv4(header, Default::default())
        };
        let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
        let builder = match self.vlan {
            Some(id) => ethernet.single_vlan(VlanId::try_new(id).unwrap()).ip(ip),
            None => ethernet.ip(ip),
        };
        let mut frame = Vec::new();
        if self.udp {
            builder.udp(0x0102, 0x0304).write(&mut frame, data).unwrap();
        } else {
            let mut tcp = TcpHeader::new(0x0102, 0x0304, self.sequence, 1000);
            (tcp.cwr, tcp.fin, tcp.psh) = (self.cwr, self.fin_and_psh, self.fin_and_psh);
            tcp.ack = self.ack;
            builder.tcp_header(tcp).write(&mut frame, data).unwrap();
        }
        frame
    }

    /// Where the untagged frame has its transport header.
    fn transport(self) -> usize {
        if self.ipv6 { 54 } else { 38 }
    }
}

fn padded(mut frame: Vec<u8>) -> Vec<u8> {
    frame.resize(frame.len().max(60), 0);
    frame
}

fn apply(transmit: Transmit, mut frame: Vec<u8>) -> Result<Vec<Vec<u8>>, Malformed> {
    let mut frames = Vec::new();
    transmit.apply(&mut frame, |frame| frames.push(frame.to_vec()))?;
    Ok(frames)
}

prop_compose! {
    fn shapes()(
        (ipv6, udp, cwr, fin_and_psh) in any::<(bool, bool, bool, bool)>(),
        id in u16::MAX - 3..,
        sequence in u32::MAX - 300..,
    ) -> Shape {
        Shape { ipv6, udp, id, sequence, cwr, fin_and_psh, ..Shape::default() }
    }
}

fn data() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..400)
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn checksums_and_the_tag_are_filled_in(
        shape in shapes(),
        data in data(),
        vlan in prop::option::of(0..4096u16),
    ) {
        let mut frame = shape.build(&data);
        frame[shape.transport() + if shape.udp { 6 } else { 16 }] ^= 0x5a;
        if !shape.ipv6 {
            frame[24] ^= 0x5a;
        }
        let untouched = apply(Transmit::default(), frame.clone());
        prop_assert_eq!(untouched, Ok(vec![padded(frame.clone())]));
        let sent = apply(Transmit { vlan_tci: vlan, ..CHECKSUMS }, frame);
        prop_assert_eq!(sent, Ok(vec![padded(Shape { vlan, ..shape }.build(&data))]));
    }

    #[test]
    fn segments_equal_packets_built_one_by_one(
        shape in shapes(),
        data in prop::collection::vec(any::<u8>(), 1..400),
        mss in 1..200u16,
        vlan in prop::option::of(0..4096u16),
        length_of_one_segment in any::<bool>(),
    ) {
        let parts: Vec<_> = data.chunks(mss.into()).collect();
        let expected = parts.iter().zip(0..).map(|(part, index)| {
            let segment = Shape {
                vlan,
                id: shape.id.wrapping_add(index),
                sequence: shape.sequence.wrapping_add(u32::from(index * mss)),
                cwr: shape.cwr && index == 0,
                fin_and_psh: shape.fin_and_psh && usize::from(index) == parts.len() - 1,
                ..shape
            };
            padded(segment.build(part))
        });
        let frame = match length_of_one_segment {
            true => [shape.build(parts[0]), parts[1..].concat()].concat(),
            false => shape.build(&data),
        };
        let transmit = Transmit { mss: NonZeroU16::new(mss), vlan_tci: vlan, ..CHECKSUMS };
        prop_assert_eq!(apply(transmit, frame), Ok(expected.collect()));
    }

    #[test]
    fn inspection_finds_the_flow_and_any_damage(
        shape in shapes(),
        data in data(),
        vlan in prop::option::of(0..4096u16),
    ) {
        let exact = Shape { vlan, ..shape }.build(&[&data[..], b"x"].concat());
        let mut frame = padded(exact.clone());
        let found = inspect(&frame);
        prop_assert_eq!(found.l3, Some(if shape.ipv6 { L3::Ipv6 } else { L3::Ipv4 }));
        prop_assert_eq!(found.l4, Some(if shape.udp { L4::Udp } else { L4::Tcp }));
        prop_assert_eq!((found.l3_ok, found.l4_ok, found.vlan_tci), (true, true, vlan));
        let addresses = match shape.ipv6 {
            true => [[0x20; 16], [0x30; 16]].concat(),
            false => vec![192, 0, 2, 1, 192, 0, 2, 2],
        };
        prop_assert_eq!((found.addresses, found.ports), (&addresses[..], &[1, 2, 3, 4][..]));

        let cut = inspect(&exact[..exact.len() - 1]);
        prop_assert_eq!((cut.l3_ok, cut.l4_ok), (false, false));
        frame[exact.len() - 1] ^= 1;
        prop_assert_eq!((inspect(&frame).l3_ok, inspect(&frame).l4_ok), (true, false));
    }

    #[test]
    fn the_sum_covers_all_after_the_ethernet_header(
        shape in shapes(),
        data in data(),
        vlan in prop::option::of(0..4096u16),
        trailer in prop::collection::vec(any::<u8>(), 0..5),
    ) {
        let frame = [Shape { vlan, ..shape }.build(&data), trailer].concat();
        prop_assert_eq!(inspect(&frame).sum, checksum(&frame[if vlan.is_some() { 18 } else { 14 }..]));
    }

    #[test]
    fn segments_merge_into_their_data(
        ipv6 in any::<bool>(),
        data in prop::collection::vec(1..=255u8, 1..250),
        mss in 1..100usize,
    ) {
        let runs = data.chunks(mss).zip(0..).map(|(part, id)| {
            let sequence = (u32::MAX - 100).wrapping_add(u32::from(id) * mss as u32);
            run(Shape { ipv6, id, sequence, ..mergeable() }, part).unwrap()
        });
        let whole = runs.reduce(|run, next| run.followed_by(&next, 20 + data.len()).unwrap()).unwrap();
        prop_assert_eq!((whole.len, whole.sum % 0xffff), (data.len(), checksum(&data) % 0xffff));
        prop_assert_eq!(usize::from(whole.segments), data.len().div_ceil(mss));
    }

    #[test]
    fn a_mangled_frame_is_sent_in_whole_frames_or_refused(
        shape in shapes(),
        damage in prop::collection::vec((12..70usize, any::<u8>()), 0..6),
        mss in 0..50u16,
    ) {
        let mut frame = shape.build(&[7; 40]);
        for (at, byte) in damage {
            frame[at] = byte;
        }
        for len in 0..=frame.len() {
            let found = inspect(&frame[..len]);
            prop_assert_eq!(found.ports.len(), if found.l4.is_some() { 4 } else { 0 });
            prop_assert!(Run::of(&frame[..len], &found).is_none() || found.l4_ok);
            let transmit = Transmit { mss: NonZeroU16::new(mss), ..CHECKSUMS };
            match apply(transmit, frame[..len].to_vec()) {
                Ok(sent) => prop_assert!(sent.iter().all(|sent| (60..=len.max(60)).contains(&sent.len()))),
                Err(_) => prop_assert!(len < 14 || (mss > 0 && found.l4.is_none())),
            }
        }
    }

    #[test]
    fn only_capable_packets_are_marked(shape in shapes(), ecn in 0..4u8) {
        let frame = Shape { ecn, ..shape }.build(b"data");
        let mut packet = OwnedPacket::new(&Packet::Frame(&frame)).unwrap();
        prop_assert_eq!(packet.mark_congestion(), ecn != 0);
        let expected = Shape { ecn: if ecn == 0 { 0 } else { 3 }, ..shape }.build(b"data");
        prop_assert_eq!(Ok(packet), OwnedPacket::new(&Packet::Frame(&expected)));
    }
}

fn mergeable() -> Shape {
    Shape { ack: true, no_ip_options: true, ..Shape::default() }
}

fn run(shape: Shape, data: &[u8]) -> Option<Run> {
    let frame = padded(shape.build(data));
    Run::of(&frame, &inspect(&frame))
}

#[test]
fn only_plain_data_that_follows_on_is_merged() {
    let next = Shape { sequence: 4, ..mergeable() };
    let merges = |next, data: &[u8], limit| {
        let first = run(mergeable(), b"data").unwrap();
        run(next, data).and_then(|next| first.followed_by(&next, limit)).is_some()
    };
    assert!(merges(next, b"more", 28));
    assert!(!merges(next, b"more", 27));
    assert!(!merges(next, b"", 28));
    for other in [
        Shape { sequence: 5, ..next },
        Shape { ecn: 3, ..next },
        Shape { vlan: Some(1), ..next },
        Shape { cwr: true, ..next },
        Shape { fin_and_psh: true, ..next },
        Shape { ack: false, ..next },
        Shape { no_ip_options: false, ..next },
        Shape { udp: true, ..next },
    ] {
        assert!(!merges(other, b"more", 1000), "{other:?}");
    }
    let mut damaged = next.build(b"more");
    damaged[55] ^= 1;
    assert_eq!(Run::of(&damaged, &inspect(&damaged)), None);
}

#[test]
fn a_fragment_has_no_ports_and_keeps_its_data() {
    let mut frame = Shape::default().build(&[7; 40]);
    frame[20] = 0x20;
    assert!(!inspect(&frame).l3_ok);
    let sent = apply(CHECKSUMS, frame.clone()).unwrap().remove(0);
    assert_eq!(sent[38..], frame[38..]);
    let found = inspect(&sent);
    assert_eq!((found.l3_ok, found.l4, found.l4_ok), (true, None, false));
}

#[test]
fn only_ipv4_lets_udp_go_without_a_checksum() {
    for ipv6 in [false, true] {
        let shape = Shape { ipv6, udp: true, ..Shape::default() };
        let mut frame = shape.build(b"data");
        frame[shape.transport() + 6..][..2].fill(0);
        assert_eq!(inspect(&frame).l4_ok, !ipv6);
    }
}

#[test]
fn a_segment_must_fit_an_ip_packet() {
    let frame = [Shape::default().build(&[]), vec![0; 70_000]].concat();
    let transmit = Transmit { mss: Some(NonZeroU16::MAX), ..CHECKSUMS };
    assert_eq!(apply(transmit, frame), Err(Malformed::SegmentTooLong));
}

#[test]
fn segments_repeat_at_most_16_mib_of_headers() {
    // Ethernet, IPv6, destination options and UDP are 14 + 40 + 2,048 + 8 = 2,110 bytes, which
    // 16 MiB holds 7,951 times.
    let mut headers = Shape { ipv6: true, udp: true, ..Shape::default() }.build(&[]);
    headers.splice(54..54, [&[17, 255][..], &[0; 2046]].concat());
    headers[18..21].copy_from_slice(&[0x08, 0x08, 60]);
    let segments = |len| {
        let (mut frame, mut count) = ([headers.clone(), vec![0; len]].concat(), 0);
        let transmit = Transmit { mss: NonZeroU16::new(1), ..CHECKSUMS };
        (transmit.apply(&mut frame, |_| count += 1), count)
    };
    assert_eq!(segments(7951), (Ok(()), 7951));
    assert_eq!(segments(7952), (Err(Malformed::TooManySegments), 0));
}

/// The example of RFC 1071, section 3.
#[test]
fn the_sum_is_that_of_the_rfc() {
    assert_eq!(checksum(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]), 0xddf2);
    assert_eq!(checksum(&[0x12, 0x34, 0x56]), 0x6834);
}

/// Microsoft's vectors, from "Verifying the RSS Hash Calculation".
#[test]
fn toeplitz_gives_the_published_hashes() {
    let key = "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa";
    let key = hex::decode(key).unwrap().try_into().unwrap();
    for (source, destination, without_ports, with_ports) in [
        ("66.9.149.187:2794", "161.142.100.80:1766", 0x323e_8fc2, 0x51cc_c178),
        ("199.92.111.2:14230", "65.69.140.83:4739", 0xd718_262a, 0xc626_b0ea),
        ("24.19.198.95:12898", "12.22.207.184:38024", 0xd2d0_a5de, 0x5c2b_394a),
        ("38.27.205.30:48228", "209.142.163.6:2217", 0x8298_9176, 0xafc7_327f),
        ("153.39.163.191:44251", "202.188.127.2:1303", 0x5d18_09c5, 0x10e8_28a2),
        ("[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766", 0x2cc1_8cd5, 0x4020_7d3d),
        ("[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0x0f0c_461c, 0xdde5_1bbf),
        (
            "[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251",
            "[fe80::200:f8ff:fe21:67cf]:38024",
            0x4b61_e985,
            0x02d1_feef,
        ),
    ] {
        let ends = [source, destination].map(|end| end.parse::<SocketAddr>().unwrap());
        let addresses = ends.iter().flat_map(|end| match end.ip() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        });
        let ports = ends.iter().flat_map(|end| end.port().to_be_bytes());
        assert_eq!(toeplitz(&key, addresses.clone()), without_ports, "{source}");
        assert_eq!(toeplitz(&key, addresses.chain(ports)), with_ports, "{source}");
    }
}

#[test]
fn a_changed_field_gives_the_frame_that_would_have_been_built_with_it() {
    const TCP_SEQUENCE: u16 = 0x59;
    let change = |kept, added| FieldChange {
        field: HeaderField::numbered(TCP_SEQUENCE).unwrap(),
        kept,
        added,
    };
    for (ipv6, vlan) in [(false, None), (true, Some(5))] {
        let with = |sequence| Shape { ipv6, vlan, sequence, ..Shape::default() }.build(&[7; 31]);
        let mut frame = with(0x1234_ffff);
        FieldChange::apply_all(&[change(0xffff, 0xffff_0000), change(u32::MAX, 3)], &mut frame);
        assert_eq!(frame, with(2));
    }
}

#[test]
fn a_vxlan_tunnel_gets_its_lengths_and_gives_the_frame_back() {
    let inner = Shape::default().build(&[7; 100]);
    let outer = |payload: &[u8]| {
        let ip = PacketBuilder::ethernet2([6; 6], [8; 6]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64);
        let mut frame = Vec::new();
        ip.udp(1, 4789).write(&mut frame, &[&[8, 0, 0, 0, 0, 0, 1, 0], payload].concat()).unwrap();
        // A tunnel's UDP header has no checksum.
        frame[40..42].fill(0);
        frame
    };
    let mut frame = inner.clone();
    Tunnel::WrapFrame(outer(&[])).apply(&mut frame);
    assert_eq!(frame, outer(&inner));
    Tunnel::Unwrap(Vec::new()).apply(&mut frame);
    assert_eq!(frame, inner);
}

#[test]
fn gre_is_unwrapped_behind_extension_headers_but_not_from_a_fragment() {
    let inner = Shape::default().build(&[7; 100]);
    // RFC 2784: no checksum, and an Ethernet frame inside.
    let gre = [&[0, 0, 0x65, 0x58][..], &inner].concat();
    let unwrapped = |next_header, extension: [u8; 8]| {
        let payload_length = (extension.len() + gre.len()) as u16;
        let ip = Ipv6Header { next_header, payload_length, ..Default::default() }.to_bytes();
        let mut frame = [&[2; 12][..], &[0x86, 0xdd], &ip, &extension, &gre].concat();
        Tunnel::Unwrap(Vec::new()).apply(&mut frame);
        frame
    };
    // RFC 2473's limit on nested tunnels.
    assert_eq!(unwrapped(IpNumber::IPV6_DESTINATION_OPTIONS, [47, 0, 4, 1, 4, 1, 1, 0]), inner);

    let mut ip = Ipv4Header::new(gre.len() as u16, 64, IpNumber::GRE, [1; 4], [2; 4]).unwrap();
    ip.more_fragments = true;
    let fragment = [&[2; 12][..], &[0x08, 0x00], &ip.to_bytes(), &gre].concat();
    let mut frame = fragment.clone();
    Tunnel::Unwrap(Vec::new()).apply(&mut frame);
    assert_eq!(frame, fragment);
}

#[test]
fn a_frame_that_is_cut_anywhere_keeps_its_length_through_every_change() {
    let fields = (0..0x100).filter_map(HeaderField::numbered);
    let changes =
        Vec::from_iter(fields.map(|field| FieldChange { field, kept: 0, added: u32::MAX }));
    for (ipv6, udp) in [(false, false), (true, true)] {
        let whole = Shape { ipv6, udp, vlan: Some(1), ..Shape::default() }.build(&[0; 8]);
        for len in 0..whole.len() {
            let mut frame = whole[..len].to_vec();
            FieldChange::apply_all(&changes, &mut frame);
            assert_eq!(frame.len(), len);
            for tunnel in [Tunnel::WrapFrame, Tunnel::WrapPacket, Tunnel::Unwrap] {
                tunnel(frame.clone()).apply(&mut whole[..len].to_vec());
            }
        }
    }
}
