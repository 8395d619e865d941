//! The targets, each with what was measured and its reference.

use Target::*;
use Unit::*;

use crate::{Figures, UNCACHED};

const MIB: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Unit {
    Gigabits,
    Millions,
    Microseconds,
    Seconds,
    PerCent,
    Mebibytes,
    Bytes,
}

impl Unit {
    fn show(self, value: f64) -> String {
        let (scale, name) = match self {
            Gigabits => (8e-9, " Gb/s"),
            Millions => (1e-6, " M/s"),
            Microseconds => (1e6, " µs"),
            Seconds => (1.0, " s"),
            PerCent => (100.0, "%"),
            Mebibytes => (1.0 / MIB as f64, " MiB"),
            Bytes => (1.0, " B"),
        };
        format!("{}{name}", rounded(value * scale))
    }
}

/// To three digits.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
}

pub fn size_name(len: usize) -> String {
    match len {
        0..1024 => format!("{len} B"),
        1024..MIB => format!("{} KiB", len >> 10),
        _ => format!("{} MiB", len >> 20),
    }
}

#[derive(Clone, Copy)]
enum Target {
    RatioAtLeast(f64),
    RatioAtMost(f64),
    AtLeast(f64),
    Under(f64),
    Shown,
}

/// What a figure is compared with: its title and its name.
type Reference<'a> = Option<(&'a str, &'a str)>;

/// Prints a row, if its figure was measured.
fn row(figures: &Figures, title: &str, name: &str, unit: Unit, with: Reference, target: Target) {
    let Some(&value) = figures.get(name) else { return };
    let reference = with.and_then(|(title, name)| Some((title, *figures.get(name)?)));
    let ratio = reference.map(|(_, reference)| value / reference);
    let (goal, met) = match target {
        RatioAtLeast(least) => (format!("≥ {least}"), ratio.map(|ratio| ratio >= least)),
        RatioAtMost(most) => (format!("≤ {most}"), ratio.map(|ratio| ratio <= most)),
        AtLeast(least) => (format!("≥ {}", unit.show(least)), Some(value >= least)),
        Under(most) => (format!("< {}", unit.show(most)), Some(value < most)),
        Shown => (String::new(), None),
    };
    println!(
        "| {title} | {} | {} | {} | {goal} | {} |",
        unit.show(value),
        reference
            .map(|(title, value)| format!("{title}: {}", unit.show(value)))
            .unwrap_or_default(),
        ratio.map(rounded).unwrap_or_default(),
        met.map_or("", |met| if met { "yes" } else { "**no**" }),
    );
}

pub fn print(figures: &Figures) {
    println!("| Measure | cxemu | Reference | Ratio | Target | Met |\n|---|--:|---|--:|---|---|");
    in_process(figures);
    in_guest(figures);
    let row = |title, name, unit, with, target| row(figures, title, name, unit, with, target);
    let (idle, no_card) = (Some(("idle", "command/idle")), Some(("no card", "run/no card")));
    row("Guest command during 1 GiB WRITEs", "command/busy", Microseconds, idle, RatioAtMost(10.0));
    row("Warm `cxemu run -- true`", "run/card", Seconds, no_card, RatioAtMost(1.5));
    row("`cxemu ctl counters`", "ctl", Microseconds, None, Shown);
    row("Idle card, of a core", "idle/cores", PerCent, None, Under(0.01));
    row("Idle card, memory", "idle/bytes", Mebibytes, None, Under(30.0 * MIB as f64));
    row("Idle QP, memory", "idle qp", Bytes, None, Under(1024.0));
}

fn in_process(figures: &Figures) {
    for (len, group, least) in [(MIB, "rc", 0.4), (UNCACHED, "throughput", 0.7)] {
        let (size, memcpy) = (size_name(len), format!("throughput/memcpy/{len}"));
        let memcpy = Some(("memcpy", memcpy.as_str()));
        for verb in ["write", "read", "send"] {
            let title = format!("In-process {}, {size}", verb.to_uppercase());
            let name = format!("{group}/{verb}/{len}");
            row(figures, &title, &name, Gigabits, memcpy, RatioAtLeast(least));
        }
        let title = format!("In-process WRITE, {size}, scattered 4 KiB pages");
        row(figures, &title, &format!("throughput/scattered/{len}"), Gigabits, memcpy, Shown);
    }
    let posting = Some(("posting alone", "message rate/posting alone"));
    let batches = "message rate/write, in batches";
    row(figures, "In-process WRITE, 64 B, in batches", batches, Millions, posting, AtLeast(1e7));
    for (title, name, other, plain, sizes, target) in [
        ("10,000 active QPs", "active qps/10000", "one", "active qps/1", [64, 64 << 10], 0.5),
        ("100 fault rules that miss", "100 rules", "none", "no rules", [64, MIB], 0.95),
    ] {
        for len in sizes {
            let (title, plain) = (format!("{title}, {}", size_name(len)), format!("{plain}/{len}"));
            let (name, with) = (format!("{name}/{len}"), Some((other, plain.as_str())));
            row(figures, &title, &name, Gigabits, with, RatioAtLeast(target));
        }
    }
    for len in [64, MIB] {
        let (title, rc) =
            (format!("In-process DC WRITE, {}", size_name(len)), format!("rc/write/{len}"));
        row(figures, &title, &format!("dc/write/{len}"), Gigabits, Some(("RC", &rc)), Shown);
    }
    let (capture, plain) = (format!("capture/write/{MIB}"), format!("plain/write/{MIB}"));
    row(figures, "WRITE of 1 MiB, captured", &capture, Gigabits, Some(("not", &plain)), Shown);
    let plain = Some(("not", "plain/command"));
    row(figures, "Commands, traced", "trace/command", Millions, plain, Shown);
}

fn in_guest(figures: &Figures) {
    let memcpy = format!("throughput/memcpy/{MIB}");
    let beside_rxe = |title: &str, name: &str, unit, target| {
        let theirs = format!("Soft-RoCE/{name}");
        row(figures, title, &format!("cxemu/{name}"), unit, Some(("Soft-RoCE", &theirs)), target);
    };
    for verb in ["write", "read", "send"] {
        let (title, name) = (format!("Guest `ib_{verb}_bw`, 1 MiB"), format!("cxemu/{verb}/{MIB}"));
        row(figures, &title, &name, Gigabits, Some(("memcpy", &memcpy)), RatioAtLeast(0.2));
    }
    for verb in ["write", "read", "send"] {
        let (title, name) = (format!("Guest `ib_{verb}_bw`, 64 KiB"), format!("{verb}/65536"));
        beside_rxe(&title, &name, Gigabits, RatioAtLeast(100.0));
    }
    beside_rxe("The same with deep queues", "deep", Gigabits, Shown);
    beside_rxe("Guest `ib_write_bw`, 64 B", "singly", Millions, RatioAtLeast(10.0));
    beside_rxe("The same in lists of 32", "lists", Millions, RatioAtLeast(50.0));
    beside_rxe("Guest `ib_read_lat`, median", "latency", Microseconds, RatioAtMost(0.25));
    let (rc, present) = (format!("cxemu/write/{MIB}"), Some(("present", "page/present")));
    row(
        figures,
        "Guest `ib_write_bw` over DC, 1 MiB",
        "cxemu/dc",
        Gigabits,
        Some(("RC", &rc)),
        Shown,
    );
    row(figures, "Guest WRITE from an absent page", "page/absent", Microseconds, present, Shown);
}
