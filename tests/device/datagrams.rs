//! UD QPs, the GSI QP and multicast.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::support::*;

/// The room for network headers at the start of each receive.
const GRH: usize = 40;
const GSI_Q_KEY: u32 = 0x8001_0000;

fn datagram_end(device: &Device, service: ServiceType, how: &Connection) -> Result<Endpoint> {
    let end = Endpoint::new(device, service, 8192)?;
    end.qp.activate(how)?;
    Ok(end)
}

fn ud_pair(how: &Connection) -> Result<(Endpoint, Endpoint, Destination)> {
    let (left, right) = cards()?;
    let a = datagram_end(&left, ServiceType::UD, how)?;
    let b = datagram_end(&right, ServiceType::UD, how)?;
    fill(a.region.buffer(), 1);
    let destination = b.qp.destination(how)?;
    Ok((a, b, destination))
}

#[test]
fn a_datagram_arrives_behind_its_ipv4_header() -> Result<()> {
    let (a, b, to_b) = ud_pair(&Connection::default())?;
    for len in [0, 1, 101, 4096] {
        b.qp.post_receive(1, &[b.region.sge(0..10), b.region.sge(10..8192)])?;
        a.run(Work::send(a.region.sge(0..len)).to(&to_b))?;
        let received = b.cq.wait_ok()?;
        assert_eq!((received.byte_count(), received.cqe.source_qpn()), (GRH + len, a.qp.number()));
        assert_ne!(received.cqe.grh(), 0);
        assert_eq!(received.cqe.roce_l3_type(), 2, "the kernel reads this as IPv4");
        assert_bytes(&bytes(&b, GRH..GRH + len), &bytes(&a, 0..len), len);

        let ip = bytes(&b, 20..GRH);
        // IP 20, UDP 8, BTH 12, DETH 8, the padded data and ICRC 4.
        let total = u16::from_be_bytes([ip[2], ip[3]]);
        assert_eq!((ip[0], usize::from(total)), (0x45, 52 + len.next_multiple_of(4)));
        assert_eq!((ip[8], ip[9], &ip[12..]), (64, 17, &[192, 0, 2, 1, 192, 0, 2, 2][..]));
        let sum: u32 = ip.chunks(2).map(|w| u32::from(u16::from_be_bytes([w[0], w[1]]))).sum();
        assert_eq!(sum % 0xffff, 0, "the header's checksum");
    }
    Ok(())
}

#[test]
fn a_datagram_arrives_behind_its_ipv6_header_with_immediate_data() -> Result<()> {
    let (a, b, to_b) = ud_pair(&Connection { gid: GidIndex::IPV6, ..Connection::default() })?;
    b.qp.post_receive(1, &[b.region.sge(0..100)])?;
    a.run(Work::send(Data::Inline(b"ping")).immediate(0xabcd).to(&to_b))?;
    let received = b.cq.wait_ok()?;
    assert_eq!((received.immediate(), received.cqe.roce_l3_type()), (Some(0xabcd), 1));
    let data = bytes(&b, 0..GRH + 4);
    assert_eq!((data[0] >> 4, data[6], &data[GRH..]), (6, 17, &b"ping"[..]));
    assert_eq!(data[8..24], a.device.path(GidIndex::IPV6)?.gid.octets());
    assert_eq!(data[24..40], b.device.path(GidIndex::IPV6)?.gid.octets());
    Ok(())
}

#[test]
fn a_datagram_with_no_receive_is_dropped_and_counted() -> Result<()> {
    let (a, b, to_b) = ud_pair(&Connection::default())?;
    a.run(Work::send(a.region.sge(0..8)).to(&to_b))?;
    assert_eq!(outcomes(&b)?, []);
    assert_moved(&a.device.counters()?, &[]);
    assert_moved(&b.device.counters()?, &[("out_of_buffer", 1)]);
    Ok(())
}

/// A Q_Key with its top bit set stands for the sending QP's own.
#[test]
fn a_datagram_needs_the_receivers_q_key() -> Result<()> {
    let (a, b, _) = ud_pair(&Connection::default())?;
    let path = b.device.path(GidIndex::IPV4)?;
    b.qp.post_receive(1, &[b.region.sge(0..100)])?;
    for (q_key, expected) in [(0x2222, vec![]), (0x8000_0000, vec![(1, Ok(()))])] {
        a.run(Work::send(a.region.sge(0..8)).to(&Destination::new(&path, b.qp.number(), q_key)))?;
        assert_eq!(outcomes(&b)?, expected);
    }
    assert_eq!(b.device.vport()?.qkey_violation_counter(), 1);
    Ok(())
}

#[test]
fn a_datagram_is_at_most_one_packet() -> Result<()> {
    let (a, _b, to_b) = ud_pair(&Connection::default())?;
    let failure = failure_of(&a, Work::send(a.region.sge(0..4097)).to(&to_b));
    assert_eq!((failure.syndrome, a.qp.state()?), (CqeSyndrome::LOCAL_LENGTH, QpState::SQ_ERROR));
    Ok(())
}

#[test]
fn a_receive_must_have_room_for_the_headers_too() -> Result<()> {
    let (a, b, to_b) = ud_pair(&Connection::default())?;
    b.qp.post_receive(1, &[b.region.sge(0..GRH + 7)])?;
    a.run(Work::send(a.region.sge(0..8)).to(&to_b))?;
    assert_eq!(b.cq.wait()?.status().map_err(|it| it.syndrome), Err(CqeSyndrome::LOCAL_LENGTH));
    assert_eq!(bytes(&b, GRH + 7..GRH + 8), [0]);
    Ok(())
}

#[test]
fn a_connected_qp_takes_no_datagram() -> Result<()> {
    let (a, b) = pair()?;
    let how = Connection::default();
    let sender = datagram_end(&a.device, ServiceType::UD, &how)?;
    b.qp.post_receive(1, &[b.region.sge(0..100)])?;
    sender.run(Work::send(sender.region.sge(0..8)).to(&b.qp.destination(&how)?))?;
    assert_eq!((outcomes(&b)?, b.qp.state()?), (vec![], QpState::RTS));
    Ok(())
}

#[test]
fn the_gsi_qp_is_number_one_on_the_wire_alone() -> Result<()> {
    let how = Connection { q_key: GSI_Q_KEY, ..Connection::default() };
    let (left, right) = cards()?;
    let a = datagram_end(&left, ServiceType::GSI, &how)?;
    let b = datagram_end(&right, ServiceType::GSI, &how)?;
    let mad = &fill(a.region.buffer(), 1)[..256];
    b.qp.post_receive(1, &[b.region.sge(0..GRH + 256)])?;
    a.run(Work::send(a.region.sge(0..256)).to(&b.qp.destination(&how)?))?;
    let cqe = b.cq.wait_ok()?.cqe;
    assert_eq!((cqe.qpn(), cqe.source_qpn()), (b.qp.number(), Qpn::GSI));
    assert_eq!(cqe.immediate() & 0xffff, 0xffff, "the P_Key");
    assert_eq!(bytes(&b, GRH..GRH + 256), mad);
    assert_eq!((b.qp.query()?.st(), b.qp.state()?), (ServiceType::GSI, QpState::RTS));
    Ok(())
}

#[test]
fn a_multicast_reaches_each_member_on_every_card_once() -> Result<()> {
    let ipv4 = IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3));
    let ipv6 = IpAddr::V6(Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0, 1, 2));
    for (gid, group) in [(GidIndex::IPV4, ipv4), (GidIndex::IPV6, ipv6)] {
        let how = Connection::default();
        let testbed = Testbed::new(3)?;
        let devices = [testbed.probe(0)?, testbed.probe(1)?, testbed.probe(2)?];
        let end = |card: usize| datagram_end(&devices[card], ServiceType::UD, &how);
        let (sender, outsider, leaver) = (end(0)?, end(1)?, end(2)?);
        let members = [end(0)?, end(1)?, end(1)?, end(2)?];
        for end in members.iter().chain([&leaver]) {
            end.qp.attach(group)?;
        }
        leaver.qp.detach(group)?;
        for end in members.iter().chain([&outsider, &leaver]) {
            end.qp.post_receive(1, &[end.region.sge(0..100)])?;
            end.qp.post_receive(2, &[end.region.sge(0..100)])?;
        }
        let everyone = Destination::new(&Path::multicast(gid, group), Qpn::MULTICAST, how.q_key);
        sender.run(Work::send(Data::Inline(b"all")).to(&everyone))?;
        for member in &members {
            assert_eq!(outcomes(member)?, [(1, Ok(()))]);
            assert_eq!(bytes(member, GRH..GRH + 3), b"all");
        }
        assert_eq!((outcomes(&outsider)?, outcomes(&leaver)?), (vec![], vec![]));
    }
    Ok(())
}

#[test]
fn a_member_hears_its_own_multicast_unless_it_blocks_that() -> Result<()> {
    let group = IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3));
    let how = Connection::default();
    let everyone = Destination::new(&Path::multicast(how.gid, group), Qpn::MULTICAST, how.q_key);
    for (block_multicast_loopback, heard) in [(false, 1), (true, 0)] {
        let end = Endpoint::new(&card()?, ServiceType::UD, 100)?;
        let options =
            QpOptions { block_multicast_loopback, ..QpOptions::new(ServiceType::UD, &end.cq) };
        let qp = end.pd.create_qp(&options)?;
        qp.activate(&how)?;
        qp.attach(group)?;
        qp.post_receive(1, &[end.region.sge(0..100)])?;
        qp.post(Work::send(Data::Inline(b"me")).to(&everyone).signalled(false))?;
        assert_eq!(outcomes(&end)?.len(), heard);
    }
    Ok(())
}

#[test]
fn a_member_must_leave_before_it_is_destroyed_and_so_frees_its_place() -> Result<()> {
    let group = IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3));
    let end = Endpoint::new(&card()?, ServiceType::UD, 100)?;
    // More than a group holds.
    for _ in 0..250 {
        let qp = end.pd.create_qp(&QpOptions::new(ServiceType::UD, &end.cq))?;
        qp.attach(group)?;
        assert_eq!(refusal(qp.destroy()).0, Status::BAD_RESOURCE_STATE);
        qp.detach(group)?;
        qp.destroy()?;
    }
    Ok(())
}
