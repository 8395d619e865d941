//! What each of many things costs, and what each of ten times as many.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use cxemu_harness::campaign::Results;
use cxemu_harness::driver::*;
use cxemu_ifc::{FlowTableType, FteMatchParam, ServiceType};
use serde_json::json;

use crate::HEAP;

/// The microseconds and the bytes of heap for each of `count` things.
fn cost<T>(count: u32, make: impl FnOnce() -> Result<T>) -> Result<[f64; 2]> {
    let (start, before) = (Instant::now(), HEAP.allocated());
    let _made = make()?;
    let totals =
        [start.elapsed().as_secs_f64() * 1e6, HEAP.allocated().saturating_sub(before) as f64];
    Ok(totals.map(|total| total / f64::from(count)))
}

fn qps(device: &Device, count: u32) -> Result<[f64; 2]> {
    let (pd, cq) = (device.alloc_pd()?, device.create_cq(CqOptions::default())?);
    let options = QpOptions { send_blocks: 1, receives: 0, ..QpOptions::new(ServiceType::RC, &cq) };
    let connect =
        |_| pd.create_qp(&options).and_then(|qp| qp.connect_one_way(&qp, &Connection::default()));
    cost(count, || Ok((0..count).try_for_each(connect)?))
}

fn keys(device: &Device, count: u32) -> Result<[f64; 2]> {
    let (pd, buffer) = (device.alloc_pd()?, device.memory().buffer(4096, Paging::Contiguous)?);
    let register = |_| pd.register_by_command(&buffer, Access::all()).map(drop);
    cost(count, || Ok((0..count).try_for_each(register)?))
}

fn flow_rules(device: &Device, count: u32) -> Result<[f64; 2]> {
    let matching = |address| {
        let all = FteMatchParam::default();
        all.with_outer_headers(all.outer_headers().with_dmac_47_16(address))
    };
    let table = device.create_flow_table(FlowTableType::NIC_RX, 0, 17)?;
    let group = table.create_group(0..count, matching(u32::MAX))?;
    let add = |place| group.add_rule(place, matching(place), FlowAction::Drop, None);
    cost(count, || Ok((0..count).try_for_each(add)?))
}

fn fault_rules(device: &Device, count: u32) -> Result<[f64; 2]> {
    let add =
        |qpn| device.testbed().emulator().add_fault(&format!("packet qp={qpn} do=drop")).map(drop);
    cost(count, || Ok((0..count).try_for_each(add)?))
}

/// Merging and reporting, where one case in ten has failed in a way of its own.
fn cases(_: &Device, count: u32) -> Result<[f64; 2]> {
    let rules = |n| json!([format!("cmd op=NOP nth={n} do=fail")]);
    let header = json!({"type": "campaign", "version": 1, "name": "", "digest": "", "kernel": "",
        "seed": 1, "shard": {"number": 1, "count": 1}, "known": [],
        "cases": Vec::from_iter((0..count).map(rules))});
    let case = |n| match n % 10 {
        0 => json!({"type": "case", "rules": rules(n), "verdict": "oops", "seconds": 1,
            "cause": format!("{n}"), "fewest_rules": rules(n), "reproduce": "", "log": ""}),
        _ => json!({"type": "case", "rules": rules(n), "verdict": "passed", "seconds": 1}),
    };
    let file = tempfile::NamedTempFile::new()?;
    let lines = [header].into_iter().chain((0..count).map(case));
    fs::write(&file, String::from_iter(lines.map(|line| format!("{line}\n"))))?;
    cost(count, || {
        let results = Results::merge(&[file.path().into()])?;
        results.write_junit("/dev/null".as_ref())?;
        results.write_html("/dev/null".as_ref()).map(|()| results)
    })
}

pub fn print() -> Result<()> {
    type Measure = fn(&Device, u32) -> Result<[f64; 2]>;
    println!("| Each of | Usual number | µs | µs at ten times | Bytes | Bytes at ten times |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, measure, usual) in [
        ("Connected QPs", qps as Measure, 10_000),
        ("Memory keys", keys, 10_000),
        ("Flow rules", flow_rules, 10_000),
        ("Fault rules", fault_rules, 100),
        ("Campaign cases, merged and reported", cases, 10_000),
    ] {
        let at = |count| measure(&Testbed::new(1)?.probe(0)?, count);
        let ([time, bytes], [more_time, more_bytes]) = (at(usual)?, at(10 * usual)?);
        println!(
            "| {name} | {usual} | {time:.1} | {more_time:.1} | {bytes:.0} | {more_bytes:.0} |"
        );
    }
    println!();
    Ok(())
}
