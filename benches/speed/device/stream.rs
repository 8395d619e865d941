//! What the benchmarks share.

use criterion::Bencher;
use cxemu_emu::Scenario;
use cxemu_harness::driver::*;

/// The requests behind one doorbell, where they are small.
pub const BATCH: usize = 64;

/// Two cards on one switch, with the optional counters on.
pub fn cards(scenario: Scenario) -> Result<(Device, Device)> {
    let testbed = Testbed::with_scenario(&Scenario { cards: 2, ..scenario })?;
    let (left, right) = (testbed.probe(0)?, testbed.probe(1)?);
    super::optional::enable(&left).and(super::optional::enable(&right))?;
    Ok((left, right))
}

/// A connected QP on each of two cards, with a region of `len` bytes.
pub fn pair(scenario: Scenario, len: usize, paging: Paging) -> Result<(Endpoint, Endpoint)> {
    let (left, right) = cards(scenario)?;
    let (a, b) = Endpoint::pair(&left, &right, 1, &Connection::default())?;
    let (from, to) = (touched_region(&a, len, paging)?, touched_region(&b, len, paging)?);
    Ok((Endpoint { region: from, ..a }, Endpoint { region: to, ..b }))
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
