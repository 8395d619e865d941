//! Every benchmark of the whole card, and the table of targets. See docs/performance.md.

mod device;
mod guest;
mod plot;
mod scale;
mod table;

use std::alloc::System;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[global_allocator]
static HEAP: cap::Cap<System> = cap::Cap::new(System, usize::MAX);

/// The message sizes of the plot.
const SIZES: [usize; 8] = [64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20];
const UNCACHED: usize = 256 << 20;

/// Measurements by name, in bytes and seconds.
type Figures = BTreeMap<String, f64>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Device,
    Guest,
    Host,
    Scale,
    Tcp,
}

#[derive(Parser)]
struct Arguments {
    /// Run only these
    parts: Vec<Part>,
    /// Of the device's benchmarks, run only those that match this regular expression
    #[arg(long, default_value = "")]
    filter: String,
    /// `cargo bench` adds this, and `cargo test` does not
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Arguments { parts, filter, bench } = Arguments::parse();
    let wanted = |part| bench && (parts.is_empty() || parts.contains(&part));
    let mut figures = Figures::new();
    if wanted(Part::Device) {
        figures.extend(device::measure(&filter)?);
    }
    if wanted(Part::Guest) {
        figures.extend(guest::rdma::measure()?);
    }
    if wanted(Part::Host) {
        figures.extend(guest::host::measure()?);
    }
    if wanted(Part::Scale) {
        scale::print()?;
    }
    if wanted(Part::Tcp) {
        println!("{}", guest::tcp::measure()?);
    }
    table::print(&figures);
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("throughput.svg");
    plot::draw(&figures, &path)?;
    println!("\nThe plot: {}", path.display());
    Ok(())
}
