//! RC messages, each beside the limit that it cannot pass.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};
use cxemu_emu::Scenario;
use cxemu_harness::driver::{Paging, QpOptions, Result, Work};
use cxemu_ifc::ServiceType;

use super::stream::{BATCH, measure, pair, stream};
use crate::{SIZES, UNCACHED};

const PAGE: usize = 4096;

/// `len` bytes on a page boundary, as the card's are. Some other offsets slow a copy tenfold.
fn aligned(bytes: &mut [u8], len: usize) -> &mut [u8] {
    let start = bytes.as_ptr().align_offset(PAGE);
    &mut bytes[start..start + len]
}

/// Each size beside a copy of as many bytes. The last does not fit any cache.
pub fn beside_memcpy(criterion: &mut Criterion) -> Result<()> {
    for len in SIZES.into_iter().chain([UNCACHED]) {
        let count = ((1 << 20) / len).clamp(1, BATCH);
        let mut group = criterion.benchmark_group("throughput");
        group.throughput(Throughput::Bytes(len as u64)).sampling_mode(SamplingMode::Flat);
        let (mut source, mut target) = (vec![1; len + PAGE], vec![2; len + PAGE]);
        let (source, target) = (aligned(&mut source, len), aligned(&mut target, len));
        group.bench_function(format!("memcpy/{len}"), |bencher| {
            bencher.iter(|| black_box(&mut *target).copy_from_slice(black_box(source)));
        });
        group.throughput(Throughput::Bytes((count * len) as u64));
        for (name, paging) in [("write", Paging::Contiguous), ("scattered", Paging::Scattered)] {
            let (a, b) = pair(Scenario::default(), len, paging)?;
            let (local, remote) = (a.region.sge(0..len), b.region.remote(0));
            let write = || stream(&a, Work::write(local, remote), count);
            group.bench_function(format!("{name}/{len}"), measure(write));
            if len == UNCACHED && name == "write" {
                let read = || a.run(Work::read(local, remote));
                group.bench_function(format!("read/{len}"), measure(read));
                let send = || {
                    b.qp.post_receive(0, &[b.region.sge(0..len)])?;
                    a.run(Work::send(local)).and_then(|_| b.cq.wait_ok())
                };
                group.bench_function(format!("send/{len}"), measure(send));
            }
        }
    }
    Ok(())
}

/// Small WRITEs beside the rate at which the driver can post them to a card that does not run.
pub fn message_rate(criterion: &mut Criterion) -> Result<()> {
    const RING: usize = 16 * BATCH;
    let mut group = criterion.benchmark_group("message rate");
    let (a, b) = pair(Scenario::default(), 64, Paging::Contiguous)?;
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
