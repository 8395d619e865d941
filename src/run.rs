//! `cxemu run`, `cxemu demo` and `cxemu prepare`.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use cxemu_emu::{Finding, Rule, RuleReport};
use cxemu_harness::campaign::{Campaign, Case};
use cxemu_harness::guest::{Cache, DEMO, Guest, Monitor, Streams};

use crate::options::{DeviceOptions, GuestOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments [default: a shell]
    #[arg(last = true)]
    command: Vec<OsString>,
    /// Run one case of the scenario's campaign, with this rule active in its workload; repeatable
    #[arg(
        long = "case-fault",
        value_name = "RULE",
        requires = "scenario",
        conflicts_with = "command"
    )]
    case_faults: Vec<Rule>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Parser)]
#[command(about = None, long_about = None)]
pub struct Options {
    #[command(flatten)]
    guest: GuestOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Options {
    /// The campaign's file, and its guest, which works in the file's folder.
    fn for_campaign(self) -> Result<(PathBuf, Guest)> {
        let file = self.device.scenario.clone().context("a campaign needs --scenario")?;
        let guest = self.guest.into_guest(self.device)?;
        Ok((file.clone(), Guest { folder: file.with_file_name("."), ..guest }))
    }
}

/// The guest in which `run` and these arguments would run a campaign's case.
pub fn guest_of_case(arguments: &[String]) -> Result<Guest> {
    Ok(Options::try_parse_from(arguments)?.for_campaign()?.1)
}

fn run_case(options: Options, case: &Case, monitor: &Monitor) -> Result<u8> {
    let (file, guest) = options.for_campaign()?;
    let trial =
        Campaign::load(&file)?.run_case(&guest, &Cache::from_env(monitor.clone())?, case)?;
    io::stdout().write_all(trial.log.as_bytes())?;
    trial.unfired().iter().for_each(|rule| report_unfired(rule, monitor));
    monitor.say(if trial.cause.is_empty() { "the case passed" } else { &trial.cause });
    Ok(trial.verdict.status())
}

pub fn execute(Args { mut command, case_faults, options }: Args, monitor: &Monitor) -> Result<u8> {
    if !case_faults.is_empty() {
        return run_case(options, &Case::of(&case_faults), monitor);
    }
    let mut streams = Streams::inherit()?;
    if command.is_empty() {
        command.push(if options.guest.root.is_some() { "sh" } else { "bash" }.into());
        streams.terminal = io::stdin().is_terminal();
    }
    boot(options, &command, streams, monitor)
}

pub fn demo(options: Options, monitor: &Monitor) -> Result<u8> {
    boot(options, &DEMO, Streams { stdin: Box::new(io::empty()), ..Streams::inherit()? }, monitor)
}

pub fn prepare(options: Options, monitor: &Monitor) -> Result<u8> {
    options.guest.into_guest(options.device)?.prepare(&Cache::from_env(monitor.clone())?)?;
    Ok(0)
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
    rules.iter().for_each(|report| report_unfired(&report.rule, monitor));
}

fn report_unfired(rule: &str, monitor: &Monitor) {
    monitor.say(format_args!("this fault rule never fired: {rule}"));
}
