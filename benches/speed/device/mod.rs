//! The card's speed, through the in-process driver and on one core.
//!
//! Times include the driver's work and both cards'.

mod burdens;
mod commands;
mod ethernet;
mod optional;
mod stream;
mod throughput;
mod verbs;

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use criterion::Criterion;
use serde_json::Value;

use crate::Figures;

/// Each benchmark's bytes a second if it moves any, and otherwise its operations a second.
pub fn measure(filter: &str) -> Result<Figures> {
    let folder = tempfile::tempdir()?;
    let mut criterion = Criterion::default()
        .sample_size(20)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(600))
        .output_directory(folder.path())
        .with_filter(filter);
    for benchmarks in [
        throughput::beside_memcpy,
        throughput::message_rate,
        verbs::connected,
        verbs::dc,
        verbs::datagrams,
        ethernet::frames,
        commands::rate,
        commands::counter_query,
        commands::registration,
        burdens::active_qps,
        burdens::settings,
        burdens::control,
    ] {
        benchmarks(&mut criterion)?;
    }
    let mut figures = Figures::from([("idle qp".into(), burdens::bytes_per_idle_qp()?)]);
    figures.extend(burdens::rules()?);
    for entry in walkdir::WalkDir::new(&folder) {
        let path = entry?.into_path();
        if path.ends_with("new") {
            figures.extend([rate(&path).context("criterion's files have changed")?]);
        }
    }
    Ok(figures)
}

/// A benchmark's name and median rate, from the folder in which criterion left them.
fn rate(folder: &Path) -> Option<(String, f64)> {
    let read = |name| serde_json::from_slice::<Value>(&fs::read(folder.join(name)).ok()?).ok();
    let (benchmark, estimates) = (read("benchmark.json")?, read("estimates.json")?);
    let units = ["/Bytes", "/ElementsAndBytes/bytes", "/Elements"];
    let amount = units.iter().find_map(|unit| benchmark["throughput"].pointer(unit))?.as_f64()?;
    let seconds = estimates["median"]["point_estimate"].as_f64()? / 1e9;
    Some((benchmark["full_id"].as_str()?.into(), amount / seconds))
}
