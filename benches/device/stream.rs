//! What the benchmarks share.

use criterion::Bencher;
use cxemu_harness::driver::{Access, Device, Endpoint, Paging, Region, Result, Testbed, Work};

/// The requests behind one doorbell, where they are small.
pub const BATCH: usize = 64;

/// Two cards on one switch.
pub fn cards() -> Result<(Device, Device)> {
    let testbed = Testbed::new(2)?;
    Ok((testbed.probe(0)?, testbed.probe(1)?))
}

/// Memory that has been written to. Untouched pages would all be one cached page of zeros.
pub fn touched_region(end: &Endpoint, len: usize, paging: Paging) -> Result<Region> {
    let buffer = end.device.memory().buffer(len, paging)?;
    buffer.write(0, &vec![1; len]);
    end.pd.register(&buffer, Access::all())
}

/// Posts a request `count` times with only the last one signalled, and waits for that one.
pub fn stream(end: &Endpoint, work: Work, count: usize) -> Result<()> {
    end.qp.post_all((1..=count).map(|n| work.signalled(n == count)))?;
    end.cq.wait_ok().map(drop)
}

/// Measures a routine that must not fail.
pub fn measure<T>(mut routine: impl FnMut() -> Result<T>) -> impl FnMut(&mut Bencher) {
    move |bencher| bencher.iter(|| routine().expect("the benchmark's requests succeed"))
}

/// A size as the reports show it.
pub fn size_name(len: usize) -> String {
    match len {
        0..1024 => format!("{len} B"),
        1024..0x10_0000 => format!("{} KiB", len >> 10),
        _ => format!("{} MiB", len >> 20),
    }
}
