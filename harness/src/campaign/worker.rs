//! Runs cases in a guest, and gets a fresh guest whenever one fails.

use anyhow::{Result, bail, ensure};
use cxemu_emu::control::Request;
use cxemu_emu::{Finding, RuleId, RuleReport};
use serde::Deserialize;

use super::bench::{Bench, Step};
use super::plan::{self, Census};
use super::verdict::{self, Judgement};
use super::{Campaign, Case, Verdict};
use crate::guest::{Cache, Ending, Guest};

/// One run of a case.
#[derive(Clone, Debug)]
pub struct Trial {
    /// How it went.
    pub verdict: Verdict,
    /// What equal failures have in common; empty if it passed.
    pub cause: String,
    /// The steps' output, and after a failure the findings and the kernel's log.
    pub log: String,
    reports: Vec<RuleReport>,
}

impl Trial {
    /// The rules that never fired.
    pub fn unfired(&self) -> Vec<String> {
        let unfired = self.reports.iter().filter(|report| report.fired == 0);
        unfired.map(|report| report.rule.clone()).collect()
    }
}

#[derive(Deserialize)]
struct Added {
    id: RuleId,
}

/// What a case's steps have shown.
#[derive(Default)]
struct Course {
    failures: Vec<Judgement>,
    /// The step after which the guest cannot go on.
    last: Option<Step>,
    log: String,
    rules: Vec<RuleId>,
    reports: Vec<RuleReport>,
}

impl Course {
    /// Runs a step. If `strict`, it must succeed.
    fn step(&mut self, bench: &mut Bench, step: Step, strict: bool) -> Result<()> {
        if self.last.is_some() {
            return Ok(());
        }
        let Some(answer) = bench.run(step, strict)? else {
            self.last = Some(step);
            return Ok(());
        };
        if !answer.output.is_empty() {
            self.log += &format!("The {step}:\n{}\n", answer.output.trim_end());
        }
        self.failures.extend(match answer.status {
            None => Some(verdict::hang(step, &answer.output)),
            Some(status @ 1..) if strict => {
                Some(verdict::failed_step(step, status, &answer.output))
            }
            Some(_) => None,
        });
        let unprepared = step == Step::Setup && answer.status != Some(0);
        self.last = (answer.troubled || answer.status.is_none() || unprepared).then_some(step);
        Ok(())
    }

    fn workload(&mut self, bench: &mut Bench, case: &Case, strict: bool) -> Result<()> {
        for rule in case.0.iter().filter(|_| self.last.is_none()).cloned() {
            self.rules
                .extend(bench.ask::<Added>(&Request::FaultAdd { rule })?.map(|added| added.id));
        }
        self.step(bench, Step::Workload, strict)?;
        self.reports = bench.ask(&Request::FaultList {})?.unwrap_or_default();
        self.rules
            .iter()
            .try_for_each(|&rule| bench.ask::<()>(&Request::FaultRemove { rule }).map(drop))
    }

    /// Stops a guest in which something went wrong, and adds what its end tells.
    fn examine(&mut self, bench: Bench) -> Result<()> {
        let step = self.last.unwrap_or(Step::CleanUp);
        let Some(outcome) = bench.finish()? else {
            self.failures.push(verdict::hang(step, ""));
            return Ok(());
        };
        let kernel_log: Vec<_> = outcome.kernel_log.lines().collect();
        let trouble = outcome.kernel_log.trouble();
        self.failures.extend(trouble.map(|trouble| verdict::kernel(trouble, &kernel_log)));
        if !outcome.findings().is_empty() {
            self.failures.push(verdict::findings(outcome.findings()));
            self.log
                .extend(outcome.findings().iter().map(|finding| format!("Finding: {finding}\n")));
        }
        if self.failures.is_empty() {
            self.failures.push(match outcome.ending {
                Ending::Hung(_) | Ending::TimedOut(_) => verdict::hang(step, ""),
                Ending::Stopped => {
                    (Verdict::CheckFailed, format!("the guest stopped in the {step}"))
                }
                _ => bail!(
                    "a guest of the campaign failed: {}",
                    outcome.explanation().unwrap_or_default()
                ),
            });
        }
        self.log += &format!("The kernel's log:\n{}\n", kernel_log.join("\n"));
        if self.reports.is_empty() {
            self.reports = outcome.cards.map(|cards| cards.unfired_faults).unwrap_or_default();
        }
        Ok(())
    }
}

pub(super) struct Worker<'a> {
    campaign: &'a Campaign,
    guest: Guest,
    cache: &'a Cache,
    /// A guest in which every case so far has passed.
    healthy: Option<Bench>,
}

impl<'a> Worker<'a> {
    pub fn new(campaign: &'a Campaign, guest: Guest, cache: &'a Cache) -> Self {
        Self { campaign, guest, cache, healthy: None }
    }

    /// Runs a case once. The workload may fail, unless `strict`.
    pub fn attempt(&mut self, case: &Case, strict: bool) -> Result<Trial> {
        let mut course = Course::default();
        let mut bench = match self.healthy.take() {
            Some(bench) => bench,
            None => {
                let mut bench = Bench::start(self.campaign, &self.guest, self.cache)?;
                // So that the first case starts like every other.
                course.step(&mut bench, Step::CleanUp, true)?;
                bench
            }
        };
        course.step(&mut bench, Step::Setup, true)?;
        course.workload(&mut bench, case, strict)?;
        course.step(&mut bench, Step::Check, true)?;
        course.step(&mut bench, Step::CleanUp, true)?;
        let findings: Option<Vec<Finding>> = bench.ask(&Request::Findings {})?;
        if course.last.is_none() && course.failures.is_empty() && findings == Some(Vec::new()) {
            self.healthy = Some(bench);
        } else {
            course.examine(bench)?;
        }
        let Course { failures, log, rules, mut reports, .. } = course;
        let (verdict, cause) =
            failures.into_iter().min().unwrap_or((Verdict::Passed, String::new()));
        reports.retain(|report| rules.contains(&report.id));
        Ok(Trial { verdict, cause, log, reports })
    }

    /// Runs a case so that no earlier one can be why it fails. Also returns the cause of a
    /// failure that a fresh guest did not repeat.
    pub fn confirm(&mut self, case: &Case) -> Result<(Trial, Option<String>)> {
        let was_used = self.healthy.is_some();
        let first = self.attempt(case, false)?;
        if first.verdict == Verdict::Passed || !was_used {
            return Ok((first, None));
        }
        let second = self.attempt(case, false)?;
        let unconfirmed = (second.cause != first.cause).then_some(first.cause);
        Ok((second, unconfirmed))
    }

    /// A part of a case that fails for `cause`, and would not with any one rule fewer.
    pub fn shrink(&mut self, case: &Case, cause: &str) -> Result<Case> {
        let (mut fewest, mut place) = (case.clone(), 0);
        while fewest.0.len() > 1 && place < fewest.0.len() {
            let fewer = fewest.without(place);
            if self.confirm(&fewer)?.0.cause == cause {
                (fewest, place) = (fewer, 0);
            } else {
                place += 1;
            }
        }
        Ok(fewest)
    }

    /// Runs the workload with no fault, which must pass, and counts its commands.
    pub fn rehearse(&mut self) -> Result<Census> {
        let counting = plan::commands().map(|(_, word)| format!("cmd {word} do=delay us=0"));
        let Trial { verdict, cause, log, reports, .. } =
            self.attempt(&Case(counting.collect()), true)?;
        ensure!(
            verdict == Verdict::Passed,
            "the campaign fails with no fault: {cause}\n{}",
            log.trim_end()
        );
        Ok(plan::commands()
            .zip(reports)
            .map(|((name, _), report)| (name, report.matched))
            .collect())
    }
}
