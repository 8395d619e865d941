//! TCP frames from one card's send queue to another's receive queue, with checksums at both ends.

use criterion::{Criterion, Throughput};
use cxemu_harness::driver::{Frame, Netdev, Result};
use etherparse::PacketBuilder;

use super::stream::{BATCH, cards, measure};

const MSS: usize = 1460;
const ROOM: usize = 2048;

pub fn frames(criterion: &mut Criterion) -> Result<()> {
    let (left, right) = cards(Default::default())?;
    let (a, b) = (Netdev::new(&left, BATCH, 64 << 10)?, Netdev::new(&right, BATCH, BATCH * ROOM)?);
    let mut group = criterion.benchmark_group("ethernet");
    for (name, len, sends) in [("small", 6, BATCH), ("full", MSS, BATCH), ("tso", 44 * MSS, 1)] {
        let (mut bytes, headers) =
            (Vec::new(), PacketBuilder::ethernet2(left.mac().0, right.mac().0));
        let headers = headers.ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64).tcp(1, 2, 0, 1000);
        headers.write(&mut bytes, &vec![1; len]).map_err(anyhow::Error::from)?;
        a.region.buffer().write(0, &bytes);
        let frame = Frame::new(a.region.sge(0..bytes.len())).checksummed();
        let frame = if len > MSS { frame.segmented(MSS as u16) } else { frame };
        let count = sends * len.div_ceil(MSS);
        let round = || {
            (0..count).try_for_each(|n| b.rq.post(0, b.region.sge(n * ROOM..(n + 1) * ROOM)))?;
            a.sq.post_all((1..=sends).map(|n| frame.signalled(n == sends)))?;
            (0..count).try_for_each(|_| b.cq.wait_ok().map(drop)).and(a.cq.wait_ok())
        };
        let (elements, bytes) = (count as u64, (sends * len) as u64);
        group.throughput(Throughput::ElementsAndBytes { elements, bytes });
        group.bench_function(name, measure(round));
    }
    Ok(())
}
