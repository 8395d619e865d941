//! RC WRITEs, each beside the limit that it cannot pass.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};
use cxemu_harness::driver::{Connection, Endpoint, Paging, QpOptions, Result, Work};
use cxemu_ifc::ServiceType;

use crate::stream::{BATCH, cards, measure, size_name, stream, touched_region};

const PAGE: usize = 4096;

/// `len` bytes on a page boundary, as the card's are. Some other offsets slow a copy tenfold.
fn aligned(bytes: &mut [u8], len: usize) -> &mut [u8] {
    let start = bytes.as_ptr().align_offset(PAGE);
    &mut bytes[start..start + len]
}

/// Large WRITEs beside a copy of as many bytes, in the cache and out of it.
pub fn beside_memcpy(criterion: &mut Criterion) -> Result<()> {
    for len in [64 << 10, 1 << 20, 256 << 20] {
        let mut group = criterion.benchmark_group(format!("throughput/{}", size_name(len)));
        group.throughput(Throughput::Bytes(len as u64)).sampling_mode(SamplingMode::Flat);
        let (mut source, mut target) = (vec![1; len + PAGE], vec![2; len + PAGE]);
        let (source, target) = (aligned(&mut source, len), aligned(&mut target, len));
        group.bench_function("memcpy", |bencher| {
            bencher.iter(|| black_box(&mut *target).copy_from_slice(black_box(source)));
        });
        for (name, paging) in
            [("write", Paging::Contiguous), ("write scattered", Paging::Scattered)]
        {
            let (left, right) = cards()?;
            let (a, b) = Endpoint::pair(&left, &right, 1, &Connection::default())?;
            let (from, to) = (touched_region(&a, len, paging)?, touched_region(&b, len, paging)?);
            let write = Work::write(from.sge(0..len), to.remote(0));
            group.bench_function(name, measure(|| a.run(write)));
        }
    }
    Ok(())
}

/// Small WRITEs beside the rate at which the driver can post them to a card that does not run.
pub fn message_rate(criterion: &mut Criterion) -> Result<()> {
    const RING: usize = 16 * BATCH;
    let mut group = criterion.benchmark_group("message rate/64 B");
    let (left, right) = cards()?;
    let (a, b) = Endpoint::pair(&left, &right, 64, &Connection::default())?;
    let write = Work::write(a.region.sge(0..64), b.region.remote(0));
    group.throughput(Throughput::Elements(1));
    group.bench_function("write, one at a time", measure(|| a.run(write)));
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function("write, in batches", measure(|| stream(&a, write, BATCH)));

    let options = QpOptions { send_blocks: RING, ..QpOptions::new(ServiceType::RC, &a.cq) };
    let idle = a.pd.create_qp(&options)?;
    let fill_ring = || -> Result<Duration> {
        idle.reset()?;
        let start = Instant::now();
        for _ in 0..RING / BATCH {
            idle.post_all((1..=BATCH).map(|n| black_box(write).signalled(n == BATCH)))?;
        }
        Ok(start.elapsed())
    };
    group.throughput(Throughput::Elements(RING as u64));
    group.bench_function("posting alone", |bencher| {
        bencher.iter_custom(|rounds| (0..rounds).map(|_| fill_ring().expect("room to post")).sum());
    });
    Ok(())
}
