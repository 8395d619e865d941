//! Firmware commands, from the doorbell to the event that ends them.

use criterion::{Criterion, Throughput};
use cxemu_harness::driver::*;
use cxemu_ifc::{Opcode, ServiceType};

use super::stream::measure;

pub fn rate(criterion: &mut Criterion) -> Result<()> {
    let device = Testbed::new(1)?.probe(0)?;
    let (a, b) = Endpoint::pair(&device, &device, 1 << 20, &Connection::default())?;
    let mut group = criterion.benchmark_group("commands");
    group.throughput(Throughput::Elements(1));
    let nop = Command::bare(Opcode::NOP);
    group.bench_function("nop", measure(|| device.run(&nop)));
    group.bench_function("query qp", measure(|| a.qp.query()));

    group.throughput(Throughput::Elements(2));
    group.bench_function("allocate and free a pd", measure(|| device.alloc_pd()?.dealloc()));

    // A reset, a GID query and three transitions.
    group.throughput(Throughput::Elements(5));
    let reconnect = || a.qp.reset().and_then(|()| a.qp.connect_one_way(&b.qp, &Default::default()));
    group.bench_function("reset and connect a qp", measure(reconnect));
    Ok(())
}

/// A query only reads, so the number of QPs that count into the set must not matter.
pub fn counter_query(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("counter query");
    group.throughput(Throughput::Elements(1));
    for count in [10, 100_000] {
        let device = Testbed::new(1)?.probe(0)?;
        let (pd, cq) = (device.alloc_pd()?, device.create_cq(CqOptions::default())?);
        let options =
            QpOptions { send_blocks: 1, receives: 0, ..QpOptions::new(ServiceType::RC, &cq) };
        for _ in 0..count {
            let qp = pd.create_qp(&options)?;
            qp.connect_one_way(&qp, &Connection::default())?;
        }
        let set = device.default_counter_set();
        group.bench_function(format!("{count} qps"), measure(|| set.query(false)));
    }
    Ok(())
}

pub fn registration(criterion: &mut Criterion) -> Result<()> {
    let device = Testbed::new(1)?.probe(0)?;
    let pd = device.alloc_pd()?;
    let mut group = criterion.benchmark_group("register and release");
    group.throughput(Throughput::Elements(1));
    for len in [4096, 1 << 20, 64 << 20] {
        let buffer = device.memory().buffer(len, Paging::Scattered)?;
        let by_umr = || pd.register(&buffer, Access::all())?.destroy();
        group.bench_function(format!("by umr/{len}"), measure(by_umr));
        let by_command = || pd.register_by_command(&buffer, Access::all())?.destroy();
        group.bench_function(format!("by command/{len}"), measure(by_command));
    }
    Ok(())
}
