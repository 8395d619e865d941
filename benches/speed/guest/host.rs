//! What a card costs when it has nothing to do, and what a run and `ctl` cost.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cxemu_harness::guest::Guest;
use procfs::process::Process;

use crate::Figures;

const IDLE: Duration = Duration::from_secs(10);

fn median_seconds(rounds: usize, mut action: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut timed = |_| {
        let start = Instant::now();
        action().map(|()| start.elapsed())
    };
    let mut times = (0..rounds).map(&mut timed).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[rounds / 2].as_secs_f64())
}

fn cpu_seconds(process: &Process) -> Result<f64> {
    let nanoseconds = process.tasks()?.map(|task| Ok(task?.schedstat()?.sum_exec_runtime));
    Ok(nanoseconds.sum::<Result<u64>>()? as f64 / 1e9)
}

pub fn measure() -> Result<Figures> {
    let boot = |guest: Guest| median_seconds(5, || super::output(&guest, &["true"]).map(drop));
    let mut figures = Figures::from([
        ("run/card".into(), boot(Guest::default())?),
        ("run/no card".into(), boot(Guest { scenario: None, ..Guest::default() })?),
    ]);

    let folder = tempfile::tempdir()?;
    let cxemu = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cxemu"));
        command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    };
    let wait = ["run", "--control", "control", "--", "sh", "-c", "echo; cat"];
    let mut run = cxemu().args(wait).spawn()?;
    BufReader::new(run.stdout.as_mut().context("no output")?).read_line(&mut String::new())?;
    let process = Process::new(run.id().try_into()?)?;
    let before = cpu_seconds(&process)?;
    std::thread::sleep(IDLE);
    figures.insert("idle/cores".into(), (cpu_seconds(&process)? - before) / IDLE.as_secs_f64());
    // Guest memory is shared, and so is neither of these.
    let status = process.status()?;
    let kib = status.rssanon.zip(status.rssfile).context("no memory figures")?;
    figures.insert("idle/bytes".into(), (kib.0 + kib.1) as f64 * 1024.0);

    let ctl = median_seconds(101, || {
        let output = cxemu().args(["ctl", "--control", "control", "counters"]).output()?;
        ensure!(output.status.success(), "ctl failed");
        Ok(())
    })?;
    figures.insert("ctl".into(), ctl);
    ensure!(run.wait()?.success(), "the idle guest failed");
    Ok(figures)
}
