//! What a guest's run says about a recipe.

use std::fmt;

use serde::Deserialize;

use super::Bug;

/// What became of a recipe on one driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It did not run, for this reason.
    NotRun(&'static str),
    /// The stock driver passed.
    Passed,
    /// The stock driver failed like this.
    Failed(String),
    /// The check failed for the stated reason; this is the bug's effect.
    Caught(String),
    /// The check passed despite the bug.
    Missed,
    /// The broken run failed like this, which is not the stated reason.
    WrongReason(String),
}

/// A line of `run_recipes.py`.
#[derive(Deserialize)]
pub(super) struct Report {
    pub recipe: u32,
    /// The message of the first test that failed.
    pub failure: Option<String>,
}

/// What one guest showed of one recipe.
pub(super) struct Evidence<'a> {
    pub report: Option<&'a Report>,
    /// What cxemu itself has against the run, such as an oops.
    pub trouble: Option<&'a str>,
}

impl Evidence<'_> {
    fn failure(&self) -> Option<String> {
        let own = self.report.and_then(|report| report.failure.as_deref());
        let causes: Vec<_> = own.into_iter().chain(self.trouble).collect();
        if causes.is_empty() {
            return self.report.is_none().then(|| "the check did not finish".into());
        }
        Some(causes.join("\n"))
    }

    pub fn verdict(&self, bug: Option<&Bug>) -> Verdict {
        match (self.failure(), bug) {
            (None, None) => Verdict::Passed,
            (Some(failure), None) => Verdict::Failed(failure),
            (None, Some(_)) => Verdict::Missed,
            (Some(failure), Some(bug)) => {
                if bug.fails_with.iter().all(|sign| failure.contains(sign)) {
                    Verdict::Caught(bug.effect.clone())
                } else {
                    Verdict::WrongReason(failure)
                }
            }
        }
    }
}

impl Verdict {
    /// Whether this makes the gallery fail.
    pub fn is_surprise(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Missed | Self::WrongReason(_))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotRun(reason) => f.write_str(reason),
            Self::Passed => f.write_str("passes"),
            Self::Failed(_) => f.write_str("FAILS"),
            Self::Caught(effect) => write!(f, "caught: {effect}"),
            Self::Missed => f.write_str("MISSED"),
            Self::WrongReason(_) => f.write_str("FAILS FOR ANOTHER REASON"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bug_is_caught_only_by_a_failure_with_all_of_its_signs() {
        let bug = "effect = 'a leak'\nfails_with = ['set', 'leaked']\nedit = []";
        let bug: Bug = toml::from_str(bug).unwrap();
        let caught = || Verdict::Caught("a leak".into());
        let other = |failure: &str| Verdict::WrongReason(failure.into());
        for (report, trouble, expected) in [
            (Some(None), None, Verdict::Missed),
            (Some(Some("set 3 leaked")), None, caught()),
            (Some(Some("set 3 is wrong")), Some("it leaked"), caught()),
            (None, Some("oops: a set leaked"), caught()),
            (Some(Some("set 3 is wrong")), None, other("set 3 is wrong")),
            (Some(None), Some("a WARN"), other("a WARN")),
            (None, None, other("the check did not finish")),
        ] {
            let report = report.map(|text| Report { recipe: 1, failure: text.map(String::from) });
            let evidence = Evidence { report: report.as_ref(), trouble };
            assert_eq!(evidence.verdict(Some(&bug)), expected);
            assert_eq!(evidence.verdict(None) == Verdict::Passed, expected == Verdict::Missed);
        }
    }
}
