//! One guest, and the checks that run in it.

use std::time::Instant;

use anyhow::{Context, Result};
use fs_err as fs;
use serde_json::json;

use super::recipe::Check;
use super::verdict::{Evidence, Report};
use super::{Bug, Gallery, Recipe, Settings, Verdict};
use crate::guest::{Cache, Guest};

/// What a check's scenario has unless it says otherwise.
const DEFAULTS: &str = "cpus = 1\nmemory = '1G'\ntimeout = 600\ntrace = 'trace.jsonl'";

pub(super) struct Boot<'a> {
    /// They all have the same scenario.
    pub checks: Vec<(&'a Recipe, &'a Check)>,
    pub bug: Option<&'a Bug>,
}

impl Boot<'_> {
    /// Whether `check` can run on the stock driver in this guest too.
    pub fn suits(&self, recipe: &Recipe, check: &Check) -> bool {
        let suits = |&(other, its): &(&Recipe, &Check)| {
            !its.alone && its.scenario == check.scenario && other.number != recipe.number
        };
        self.bug.is_none() && !check.alone && self.checks.iter().all(suits)
    }

    /// The verdict on each of the checks.
    pub fn run(
        &self,
        gallery: &Gallery,
        settings: &Settings,
        cache: &Cache,
    ) -> Result<Vec<Verdict>> {
        let numbers: Vec<_> = self.checks.iter().map(|(r, _)| r.number.to_string()).collect();
        let driver = if self.bug.is_some() { "with the bug" } else { "stock" };
        let name = format!("recipe {}, {driver}", numbers.join(" "));
        let start = Instant::now();

        let folder = cache.scratch()?;
        gallery.write_checks(folder.path())?;
        let mut scenario: toml::Table = DEFAULTS.parse()?;
        scenario.extend(self.checks.iter().take(1).flat_map(|(_, check)| check.scenario.clone()));
        let file = folder.path().join("scenario.toml");
        fs::write(&file, scenario.to_string())?;
        let guest = (settings.guest_of)(&file).with_context(|| name.clone())?;
        let mut guest =
            Guest { kernel: settings.kernel.clone(), folder: folder.path().into(), ..guest };
        guest.driver.edits.extend(self.bug.iter().flat_map(|bug| bug.edits(&settings.kernel)));

        let tests: Vec<_> = self.checks.iter().map(|(r, c)| json!([r.number, c.tests])).collect();
        let plan = json!({ "recipes": tests, "failfast": self.bug.is_some() }).to_string();
        let output = guest.output(cache, &["python3", "-B", "run_recipes.py", &plan]);
        let output = output.with_context(|| name.clone())?;

        let stdout = String::from_utf8_lossy(&output.stdout);
        let reports: Vec<Report> = stdout.lines().flat_map(serde_json::from_str).collect();
        let status = output.outcome.status();
        let findings = output.outcome.findings().iter().map(|found| format!("finding: {found}"));
        let causes = output.outcome.explanation().into_iter().chain(findings);
        let trouble = causes.reduce(|all, next| format!("{all}\n{next}"));
        let trouble = trouble.or((status != 0).then(|| format!("the checks ended with {status}")));
        let verdict = |(recipe, _): &(&Recipe, _)| {
            let report = reports.iter().find(|report| report.recipe == recipe.number);
            Evidence { report, trouble: trouble.as_deref() }.verdict(self.bug)
        };
        let verdicts: Vec<_> = self.checks.iter().map(verdict).collect();

        let mut text = format!("{name}: done after {} s", start.elapsed().as_secs());
        if settings.verbose || verdicts.iter().any(Verdict::is_surprise) {
            let log = String::from_utf8_lossy(&output.stderr);
            text += &format!("\n{log}{}", trouble.unwrap_or_default());
            if let Some(bug) = self.bug {
                text += &format!("\nIt must fail with {:?}", bug.fails_with);
            }
        }
        cache.monitor.say(text);
        Ok(verdicts)
    }
}
