//! What slows a card: many QPs, fault rules, a capture, a trace and `ctl`.

use std::time::Instant;

use criterion::{Criterion, SamplingMode, Throughput};
use cxemu_emu::control::Request;
use cxemu_emu::{Emulator, Scenario};
use cxemu_harness::driver::*;
use cxemu_ifc::{Opcode, ServiceType};

use super::stream::{BATCH, measure, pair, stream};
use crate::{Figures, HEAP};

const MANY: usize = 10_000;

/// `count` more QPs of `a`, each connected to one of `b`.
fn connections(a: &Endpoint, b: &Endpoint, cq: &Cq, count: usize) -> Result<Vec<Qp>> {
    let create = |end: &Endpoint, cq| {
        let options = QpOptions::new(ServiceType::RC, cq);
        end.pd.create_qp(&QpOptions { send_blocks: 4, receives: 0, ..options })
    };
    let connect = |_| {
        let qp = create(a, cq)?;
        qp.connect(&create(b, &b.cq)?, &Connection::default()).map(|()| qp)
    };
    (0..count).map(connect).collect()
}

/// Every QP has one signalled WRITE under way.
pub fn active_qps(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("active qps");
    group.sampling_mode(SamplingMode::Flat);
    for count in [1, MANY] {
        let (a, b) = pair(Scenario::default(), 64 << 10, Paging::Contiguous)?;
        let cq = a.device.create_cq(CqOptions { entries: 1 << 14, ..CqOptions::default() })?;
        let qps = connections(&a, &b, &cq, count)?;
        for len in [64, 64 << 10] {
            let write = Work::write(a.region.sge(0..len), b.region.remote(0));
            let round = || {
                qps.iter().try_for_each(|qp| qp.post(write))?;
                qps.iter().try_for_each(|_| cq.wait_ok().map(drop))
            };
            group.throughput(Throughput::Bytes((count * len) as u64));
            group.bench_function(format!("{count}/{len}"), measure(round));
        }
    }
    Ok(())
}

/// The heap that a connected QP takes in the card, which is what a new emulator sets free.
pub fn bytes_per_idle_qp() -> Result<f64> {
    let held_with = |count| -> Result<usize> {
        let (a, b) = pair(Scenario::default(), 1, Paging::Contiguous)?;
        connections(&a, &b, &a.cq, count)?;
        let fresh = Emulator::new(&Scenario::default()).map_err(anyhow::Error::from)?;
        let before = HEAP.allocated();
        *a.device.testbed().emulator() = fresh;
        Ok(before - HEAP.allocated())
    };
    Ok((held_with(MANY)? - held_with(0)?) as f64 / (2 * MANY) as f64)
}

fn rules_that_miss() -> impl Iterator<Item = String> {
    (1..=20).flat_map(|n| {
        [
            format!("packet qp={} do=drop", 900_000 + n),
            format!("packet opcode=COMPARE_SWAP nth={n} do=drop"),
            format!("packet opcode=SEND_ONLY psn={n} do=corrupt"),
            format!("wqe qp={} do=fail", 900_000 + n),
            format!("cmd op=ALLOC_XRCD nth={} do=fail", 100 + n),
        ]
    })
}

/// The same cards with 100 rules and with none, in turns so short that noise strikes both alike.
pub fn rules() -> Result<Figures> {
    const TURNS: usize = 201;
    let (a, b) = pair(Scenario::default(), 1 << 20, Paging::Contiguous)?;
    let (mut figures, emulator) = (Figures::new(), || a.device.testbed().emulator());
    for (len, count, rounds) in [(64, BATCH, 200), (1 << 20, 1, 20)] {
        let write = Work::write(a.region.sge(0..len), b.region.remote(0));
        let rate = || -> Result<f64> {
            let start = Instant::now();
            (0..rounds).try_for_each(|_| stream(&a, write, count))?;
            Ok((rounds * count * len) as f64 / start.elapsed().as_secs_f64())
        };
        let (mut without, mut with) = (Vec::new(), Vec::new());
        for _ in 0..TURNS {
            without.push(rate()?);
            for rule in rules_that_miss() {
                emulator().add_fault(&rule).map_err(anyhow::Error::from)?;
            }
            with.push(rate()?);
            emulator().clear_faults();
        }
        for (name, mut rates) in [("no rules", without), ("100 rules", with)] {
            rates.sort_by(f64::total_cmp);
            figures.insert(format!("{name}/{len}"), rates[TURNS / 2]);
        }
    }
    Ok(figures)
}

/// Files go nowhere, so that the disk is no part of the figure.
pub fn settings(criterion: &mut Criterion) -> Result<()> {
    let nowhere = || Some("/dev/null".into());
    for (name, scenario) in [
        ("plain", Scenario::default()),
        ("capture", Scenario { pcap: nowhere(), ..Scenario::default() }),
        ("trace", Scenario { trace: nowhere(), ..Scenario::default() }),
    ] {
        let (a, b) = pair(scenario, 1 << 20, Paging::Contiguous)?;
        let mut group = criterion.benchmark_group(name);
        for (len, count) in [(64, BATCH), (1 << 20, 1)] {
            let write = Work::write(a.region.sge(0..len), b.region.remote(0));
            group.throughput(Throughput::Bytes((count * len) as u64));
            group.bench_function(format!("write/{len}"), measure(|| stream(&a, write, count)));
        }
        let nop = Command::bare(Opcode::NOP);
        group.throughput(Throughput::Elements(1));
        group.bench_function("command", measure(|| a.device.run(&nop)));
    }
    Ok(())
}

pub fn control(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("control");
    group.throughput(Throughput::Elements(1));
    for count in [1, MANY] {
        let (a, b) = pair(Scenario::default(), 1, Paging::Contiguous)?;
        connections(&a, &b, &a.cq, count)?;
        let at = Default::default();
        for (name, request) in
            [("counters", Request::Counters { at }), ("objects", Request::Objects { at })]
        {
            let answer = || a.device.testbed().emulator().control(request.clone());
            let answer = || Ok(answer().map_err(anyhow::Error::from)?);
            group.bench_function(format!("{name}/{count} qps"), measure(answer));
        }
    }
    Ok(())
}
