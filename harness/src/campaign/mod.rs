//! Campaigns: one workload under many faults. `docs/campaigns.md` describes their files.

mod bench;
mod file;
mod page;
mod plan;
mod report;
mod results;
mod verdict;
mod worker;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cxemu_emu::{Rule, Scenario};
use indicatif::{ProgressBar, ProgressStyle};

pub use file::Campaign;
pub use plan::{Case, Shard};
use results::Journal;
pub use results::{CaseResult, Failure, Header, Results};
pub use verdict::Verdict;
pub use worker::Trial;
use worker::Worker;

use crate::guest::threads::share_out;
use crate::guest::{Cache, Guest, digest};

/// A sweep takes the commands that this many runs have in common, since timers send some too.
const REHEARSALS: usize = 3;

/// How to run a campaign.
pub struct Settings {
    /// The guest that `cxemu run` makes of the file and the `options`.
    pub guest: Guest,
    /// The start of a line that reproduces a case: `cxemu run --scenario FILE`.
    pub command: Vec<String>,
    /// The rest of that line, but for its faults.
    pub options: Vec<String>,
    /// The part to run.
    pub shard: Shard,
    /// Leaves out the cases whose rules lack this text, in any letter case.
    pub only: Option<String>,
    /// The guests that run at once.
    pub jobs: NonZero<usize>,
    /// The file that gets the results.
    pub results: PathBuf,
    /// Whether to discard what that file holds, even of an unfinished run.
    pub restart: bool,
}

/// What the workers share.
struct Progress {
    results: Results,
    journal: Journal,
}

impl Progress {
    /// Returns a line for the user if the case is the first to fail for its cause.
    fn store(&mut self, result: CaseResult) -> Result<Option<String>> {
        self.journal.append(&result)?;
        let mut earlier = self.results.cases.iter().flat_map(|case| &case.failure);
        let new = result.failure.as_ref().filter(|new| earlier.all(|old| old.cause != new.cause));
        let news = new.map(|new| format!("{}: {}", new.fewest_rules, new.cause));
        self.results.cases.push(result);
        Ok(news)
    }
}

impl Campaign {
    /// Runs one case in a fresh guest.
    pub fn run_case(&self, guest: &Guest, cache: &Cache, case: &Case) -> Result<Trial> {
        check_targets(guest, [case])?;
        Worker::new(self, guest.clone(), cache).attempt(case, false)
    }

    /// Runs every case that the results file does not yet have.
    pub fn run(&self, settings: &Settings, cache: &Cache) -> Result<Results> {
        let Settings { guest, options, only, shard, .. } = settings;
        let scenario = check_targets(guest, self.mode.listed().unwrap_or_default())?;
        let seed = scenario.seed.context("a campaign needs a seed")?;
        // Its guests are many and long-lived, so these are for single cases.
        let scenario = Some(Scenario { trace: None, pcap: None, ..scenario.clone() });
        let guest = Guest { scenario, timeout: None, ..guest.clone() };
        let patches = guest.driver.patch_texts(&guest.kernel)?;
        let identity =
            options.iter().chain(only).chain([&self.text]).chain(&patches).map(String::as_str);
        let digest = digest(&identity.collect::<Vec<_>>());
        let mut header =
            Header::new(&self.name, digest, guest.kernel.to_string(), seed, *shard, &self.known);
        let mut journal = Journal::open(&settings.results, &header, settings.restart)?;
        guest.prepare(cache)?;

        let mut first = Worker::new(self, guest.clone(), cache);
        let results = if let Some(results) = journal.unfinished.take() {
            cache.monitor.say(format_args!("resuming after {} cases", results.cases.len()));
            results
        } else {
            cache.monitor.say("running the workload with no fault");
            let mut census = first.rehearse()?;
            for _ in (1..REHEARSALS).filter(|_| self.mode.listed().is_none()) {
                let again = first.rehearse()?;
                census.iter_mut().for_each(|(name, count)| *count = again[name].min(*count));
            }
            let wanted = only.as_deref().unwrap_or_default().to_lowercase();
            header.cases = self.mode.cases(&census, seed)?;
            header.cases.retain(|case| case.to_string().to_lowercase().contains(&wanted));
            ensure!(!header.cases.is_empty(), "the campaign has no case to run");
            header.cases.retain(|case| shard.has(case));
            journal.begin(&header)?;
            Results { header, cases: Vec::new() }
        };

        let waiting = results.missing();
        let jobs = settings.jobs.get().min(waiting.len());
        cache.monitor.say(format_args!("{} cases to run, {jobs} at once", waiting.len()));
        let style = ProgressStyle::with_template("[{bar:30}] {pos}/{len}, {eta} left")?;
        let bar = ProgressBar::new(waiting.len() as u64).with_style(style.progress_chars("=> "));
        let progress = Mutex::new(Progress { results, journal });
        let others = std::iter::repeat_with(|| Worker::new(self, guest.clone(), cache));
        let workers = [first].into_iter().chain(others).take(jobs);
        let worked = share_out(workers, waiting, |worker, case| {
            let result = judge(worker, case, settings)?;
            let mut progress = progress.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(news) = progress.store(result)? {
                bar.suspend(|| cache.monitor.say(news));
            }
            bar.inc(1);
            Ok(())
        });
        bar.finish_and_clear();
        worked?;
        Ok(progress.into_inner().unwrap_or_else(PoisonError::into_inner).results)
    }
}

/// Refuses a rule for a card that the guest lacks.
fn check_targets<'a, 'b>(
    guest: &'a Guest,
    cases: impl IntoIterator<Item = &'b Case>,
) -> Result<&'a Scenario> {
    let scenario = guest.scenario.as_ref().context("a campaign needs a card")?;
    let rules = cases.into_iter().flat_map(|case| &case.0).map(|rule| Rule::parse(rule));
    Scenario { faults: rules.collect::<Result<_, _>>()?, ..scenario.clone() }.validate()?;
    Ok(scenario)
}

fn judge(worker: &mut Worker, rules: Case, settings: &Settings) -> Result<CaseResult> {
    let start = Instant::now();
    let (trial, unconfirmed) = worker.confirm(&rules)?;
    let (unfired, Trial { verdict, cause, log, .. }) = (trial.unfired(), trial);
    let mut failure = None;
    if verdict != Verdict::Passed {
        let fewest_rules = worker.shrink(&rules, &cause)?;
        let faults = fewest_rules.0.iter().flat_map(|rule| ["--case-fault", rule]);
        let words = settings.command.iter().chain(&settings.options).map(String::as_str);
        let reproduce = shlex::try_join(words.chain(faults))?;
        failure = Some(Failure { cause, fewest_rules, reproduce, log });
    }
    let seconds = start.elapsed().as_millis() as f64 / 1000.0;
    Ok(CaseResult { rules, verdict, unfired, unconfirmed, seconds, failure })
}
