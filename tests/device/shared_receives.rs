//! SRQs and XRC.

use crate::support::*;

/// Connects a new client to a new QP of `server` that receives from `srq`.
fn client_of(device: &Device, server: &Endpoint, srq: &Srq) -> Result<(Endpoint, Qp)> {
    let client = Endpoint::new(device, ServiceType::RC, LEN)?;
    let options = QpOptions { srq: Some(srq), ..QpOptions::new(ServiceType::RC, &server.cq) };
    let qp = server.pd.create_qp(&options)?;
    client.qp.connect(&qp, &Connection::default())?;
    Ok((client, qp))
}

/// Long and short messages end out of order, so the SRQ's free list stops being sequential.
#[test]
fn qps_share_receives_along_the_linked_list() -> Result<()> {
    let (a, mut server) = pair()?;
    server.region = server.pd.alloc_region(3 * LEN)?;
    let srq = server.pd.create_srq(SrqOptions { entries: 3, sges: 2 })?;
    let clients = [client_of(&a.device, &server, &srq)?, client_of(&a.device, &server, &srq)?];
    let post = |id: u64| {
        let start = id as usize * LEN;
        srq.post(
            id,
            &[server.region.sge(start..start + 5), server.region.sge(start + 5..start + LEN)],
        )
    };
    (0..3).try_for_each(post)?;
    for round in 0..20 {
        let mut sent = Vec::new();
        for ((client, qp), len) in clients.iter().zip([LEN, 10 + round]) {
            let data = pattern(len, round as u64);
            client.region.buffer().write(0, &data);
            client.qp.post(Work::send(client.region.sge(0..len)))?;
            sent.push((qp.number(), data));
        }
        while !sent.is_empty() {
            let received = server.cq.wait_ok()?;
            let from = sent.iter().position(|(qpn, _)| *qpn == received.cqe.qpn());
            let (_, data) = sent.remove(from.expect("one message from each QP"));
            let start = received.id as usize * LEN;
            assert_bytes(&bytes(&server, start..start + received.byte_count()), &data, round);
            post(received.id)?;
        }
    }
    Ok(())
}

#[test]
fn the_limit_event_comes_once_when_fewer_receives_are_left() -> Result<()> {
    let (a, server) = pair()?;
    let srq = server.pd.create_srq(SrqOptions::default())?;
    let (client, _) = client_of(&a.device, &server, &srq)?;
    (0..10).try_for_each(|id| srq.post(id, &[server.region.sge(0..8)]))?;
    srq.arm(4)?;
    for left in (0..10).rev() {
        client.run(Work::send(client.region.sge(0..8)))?;
        let limit = Event::Srq(EventType::SRQ_LIMIT, srq.number());
        assert_eq!(server.device.take_events()?, Vec::from_iter((left == 3).then_some(limit)));
        assert_eq!(srq.limit()?, if left > 3 { 4 } else { 0 });
    }
    Ok(())
}

#[test]
fn an_empty_srq_makes_the_sender_wait() -> Result<()> {
    let (a, server) = pair()?;
    let srq = server.pd.create_srq(SrqOptions::default())?;
    let (client, _) = client_of(&a.device, &server, &srq)?;
    client.qp.post(Work::send(client.region.sge(0..8)))?;
    settle(&a.device)?;
    assert_moved(&server.device.counters()?, &[("out_of_buffer", 1)]);
    srq.post(7, &[server.region.sge(0..8)])?;
    assert_eq!((outcomes(&client)?, outcomes(&server)?), (vec![(0, Ok(()))], vec![(7, Ok(()))]));
    Ok(())
}

#[test]
fn a_qp_in_error_leaves_the_srq_to_the_others_and_reports_its_last_wqe() -> Result<()> {
    let (a, server) = pair()?;
    let srq = server.pd.create_srq(SrqOptions::default())?;
    let (_, failing) = client_of(&a.device, &server, &srq)?;
    let (client, _) = client_of(&a.device, &server, &srq)?;
    srq.post(1, &[server.region.sge(0..8)])?;
    failing.to_error()?;
    assert_eq!(outcomes(&server)?, []);
    assert_eq!(
        server.device.take_events()?,
        [Event::Qp(EventType::SRQ_LAST_WQE, failing.number())]
    );
    client.run(Work::send(client.region.sge(0..8)))?;
    assert_eq!(outcomes(&server)?, [(1, Ok(()))]);
    Ok(())
}

/// An XRC sender, and two receivers behind one target QP, each with its own PD, CQ and SRQ.
fn xrc() -> Result<(Endpoint, [(Endpoint, Srq); 2])> {
    let (left, right) = cards()?;
    let (sender, xrcd) = (Endpoint::new(&left, ServiceType::XRC, LEN)?, right.alloc_xrcd()?);
    fill(sender.region.buffer(), 1);
    let receiver = || -> Result<_> {
        let end = Endpoint::new(&right, ServiceType::RC, LEN)?;
        let srq = end.pd.create_xrc_srq(xrcd, &end.cq, SrqOptions::default())?;
        Ok((end, srq))
    };
    let receivers = [receiver()?, receiver()?];
    let options =
        QpOptions { xrcd: Some(xrcd), ..QpOptions::new(ServiceType::XRC, &receivers[0].0.cq) };
    sender.qp.connect(&right.alloc_pd()?.create_qp(&options)?, &Connection::default())?;
    Ok((sender, receivers))
}

#[test]
fn an_xrc_send_completes_on_the_cq_of_the_srq_that_it_names() -> Result<()> {
    let (sender, receivers) = xrc()?;
    for (len, (end, srq)) in [10_001, 17].into_iter().zip(&receivers) {
        srq.post(3, &[end.region.sge(0..LEN)])?;
        srq.arm(1)?;
        sender.run(Work::send(sender.region.sge(0..len)).immediate(9).via(srq.number()))?;
        let received = end.cq.wait_ok()?;
        assert_eq!((received.id, received.byte_count(), received.immediate()), (3, len, Some(9)));
        assert_bytes(&bytes(end, 0..len), &bytes(&sender, 0..len), len);
        assert_eq!(end.device.take_events()?, [Event::Srq(EventType::SRQ_LIMIT, srq.number())]);
    }
    Ok(())
}

#[test]
fn xrc_reaches_the_memory_of_the_named_srqs_domain_only() -> Result<()> {
    let (sender, [(end, srq), (_, other_srq)]) = xrc()?;
    let (local, via) = (&sender.region, srq.number());
    let write = Work::write(local.sge(0..9000), end.region.remote(8));
    sender.run(write.via(via))?;
    sender.run(Work::read(local.sge(10_000..19_000), end.region.remote(8)).via(via))?;
    assert_bytes(&bytes(&sender, 10_000..19_000), &bytes(&sender, 0..9000), "the echo");
    sender.run(Work::fetch_add(local.sge(0..8), end.region.remote(0), 5).via(via))?;
    assert_eq!(end.region.buffer().load::<u64>(0), 5);
    assert_eq!(failure_of(&sender, write.via(other_srq.number())), REMOTE_ACCESS);
    Ok(())
}

#[test]
fn an_srq_of_another_xrc_domain_is_an_invalid_request() -> Result<()> {
    let (sender, [(end, _), _]) = xrc()?;
    let foreign =
        end.pd.create_xrc_srq(end.device.alloc_xrcd()?, &end.cq, SrqOptions::default())?;
    foreign.post(1, &[end.region.sge(0..8)])?;
    let send = Work::send(sender.region.sge(0..8)).via(foreign.number());
    assert_eq!(failure_of(&sender, send), INVALID_REQUEST);
    assert_eq!(outcomes(&end)?, []);
    Ok(())
}
