//! `cxemu run` and `cxemu demo`.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};

use anyhow::Result;
use cxemu_emu::{Finding, RuleReport};
use cxemu_harness::guest::{Cache, DEMO, Monitor, Streams};

use crate::options::{DeviceOptions, GuestOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments [default: a shell]
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    guest: GuestOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn execute(Args { mut command, options }: Args, monitor: &Monitor) -> Result<u8> {
    let mut streams = Streams::inherit()?;
    if command.is_empty() {
        command.push("bash".into());
        streams.terminal = io::stdin().is_terminal();
    }
    boot(options, &command, streams, monitor)
}

pub fn demo(options: Options, monitor: &Monitor) -> Result<u8> {
    boot(options, &DEMO, Streams { stdin: Box::new(io::empty()), ..Streams::inherit()? }, monitor)
}

fn boot(
    options: Options,
    command: &[impl AsRef<OsStr>],
    streams: Streams,
    monitor: &Monitor,
) -> Result<u8> {
    let guest = options.guest.into_guest(options.device)?;
    let outcome = guest.run(&Cache::from_env(monitor.clone())?, command, streams)?;
    if let Some(explanation) = outcome.explanation() {
        monitor.say(explanation);
    }
    report_findings(outcome.findings(), monitor);
    if let Some(cards) = &outcome.cards {
        report_unused(&cards.unfired_faults, &cards.unused_back_ends, monitor);
        if outcome.status() != 0 {
            monitor.say(format_args!("this run had --seed {}", cards.seed));
        }
    }
    Ok(outcome.status())
}

pub fn report_findings(findings: &[Finding], monitor: &Monitor) {
    findings.iter().for_each(|finding| monitor.say(format_args!("finding: {finding}")));
}

/// Tells of settings that had no effect, which may be mistakes.
pub fn report_unused(rules: &[RuleReport], back_ends: &[String], monitor: &Monitor) {
    for name in back_ends {
        monitor.say(format_args!("this back end never had a peer: {name}"));
    }
    for report in rules {
        monitor.say(format_args!("this fault rule never fired: {}", report.rule));
    }
}
