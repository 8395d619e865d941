//! The DC transport.

use crate::support::*;

const KEY: u64 = 0xfeed_0000_cafe;

/// A target with its SRQ. The endpoint's own QP is not used.
struct Target {
    end: Endpoint,
    srq: Srq,
    dct: Dct,
    address: Destination,
}

fn target(device: &Device) -> Result<Target> {
    let end = Endpoint::new(device, ServiceType::RC, LEN)?;
    let srq = end.pd.create_srq(SrqOptions::default())?;
    let dct = end.pd.create_dct(&srq, &end.cq, KEY, &Connection::default())?;
    Ok(Target { address: dct.destination(KEY)?, end, srq, dct })
}

fn initiator(device: &Device, seed: u64) -> Result<Endpoint> {
    let end = Endpoint::new(device, ServiceType::DCI, LEN)?;
    end.qp.activate(&Connection::default())?;
    fill(end.region.buffer(), seed);
    Ok(end)
}

#[test]
fn every_verb_reaches_a_target() -> Result<()> {
    let (left, right) = cards()?;
    let (a, b) = (initiator(&left, 1)?, target(&right)?);
    let (local, remote, sent) = (&a.region, &b.end.region, pattern(LEN, 1));
    b.srq.post(7, &[remote.sge(20_000..30_000)])?;
    a.qp.post_all(
        [
            Work::write(local.sge(0..10_000), remote.remote(0)),
            Work::send(local.sge(0..9000)).immediate(5),
            Work::read(local.sge(100_000..110_000), remote.remote(0)),
            Work::fetch_add(local.sge(200_000..200_008), remote.remote(50_000), 3),
        ]
        .map(|work| work.to(&b.address)),
    )?;
    assert_eq!(outcomes(&a)?, [(0, Ok(())); 4]);
    let received = b.end.cq.wait_ok()?;
    assert_eq!((received.id, received.byte_count(), received.immediate()), (7, 9000, Some(5)));
    assert_bytes(&bytes(&b.end, 20_000..29_000), &sent[..9000], "SEND");
    assert_bytes(&bytes(&a, 100_000..110_000), &sent[..10_000], "WRITE and READ");
    assert_eq!(bytes(&b.end, 50_000..50_008), 3u64.to_le_bytes());
    let requests =
        ["rx_dct_connect", "rx_write_requests", "rx_read_requests", "rx_atomic_requests"];
    assert_moved(&right.counters()?, &requests.map(|name| (name, 1)));
    Ok(())
}

#[test]
fn initiators_alternate_between_targets_under_loss() -> Result<()> {
    const PART: usize = 6000;
    let (left, right) = cards()?;
    let initiators = [initiator(&left, 0)?, initiator(&left, 1)?];
    let targets = [target(&right)?, target(&right)?];
    inject(&left, "packet probability=0.05 do=drop");
    for round in 0..20 {
        for (number, a) in initiators.iter().enumerate() {
            let (b, start) = (&targets[round % 2], (20 * number + round) * PART);
            let write = Work::write(a.region.sge(start..start + PART), b.end.region.remote(start));
            a.qp.post(write.to(&b.address))?;
        }
    }
    for (number, a) in initiators.iter().enumerate() {
        assert_eq!(outcomes(a)?, [(0, Ok(())); 20]);
        for round in 0..20 {
            let part = (20 * number + round) * PART..(20 * number + round + 1) * PART;
            let arrived = bytes(&targets[round % 2].end, part.clone());
            assert_bytes(&arrived, &bytes(a, part), (number, round));
        }
    }
    Ok(())
}

#[test]
fn a_wrong_key_is_refused_and_counted() -> Result<()> {
    let (left, right) = cards()?;
    let (a, b) = (initiator(&left, 1)?, target(&right)?);
    let write = Work::write(a.region.sge(0..8), b.end.region.remote(0));
    assert_eq!(failure_of(&a, write.to(&b.dct.destination(KEY + 1)?)), REMOTE_ACCESS);
    assert_eq!(b.dct.query()?.dc_access_key_violation_count(), 1);
    assert_eq!(bytes(&b.end, 0..8), [0; 8]);
    Ok(())
}

#[test]
fn one_initiators_error_leaves_the_target_to_others() -> Result<()> {
    let (left, right) = cards()?;
    let (bad, good, b) = (initiator(&left, 1)?, initiator(&left, 2)?, target(&right)?);
    let outside = Work::write(bad.region.sge(0..8), b.end.region.remote(LEN));
    assert_eq!(failure_of(&bad, outside.to(&b.address)), REMOTE_ACCESS);
    let write = Work::write(good.region.sge(0..8), b.end.region.remote(0)).to(&b.address);
    good.run(write)?;
    assert_eq!(refusal(b.srq.destroy()).0, Status::BAD_RESOURCE_STATE);
    b.dct.destroy()?;
    assert_eq!(failure_of(&good, write), RETRIES_EXCEEDED);
    b.srq.destroy()
}
