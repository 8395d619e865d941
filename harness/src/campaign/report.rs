//! Results for people and for CI: equal failures grouped, a summary, and JUnit XML.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::{CaseResult, Failure, Results, Verdict};

/// The cases that failed in one way.
pub(super) struct Group<'a> {
    /// The kind of failure.
    pub verdict: Verdict,
    /// That of the case which needs the fewest rules.
    pub example: &'a Failure,
    /// All of them.
    pub cases: Vec<&'a CaseResult>,
    /// Whether the campaign's file lists the cause.
    pub known: bool,
}

impl Results {
    fn knows(&self, failure: &Failure) -> bool {
        self.header.known.contains(&failure.cause)
    }

    /// The failures, the gravest first. The order in which cases ended makes no difference.
    pub(super) fn groups(&self) -> Vec<Group<'_>> {
        let mut failed: Vec<_> =
            self.cases.iter().filter_map(|case| Some((case.failure.as_ref()?, case))).collect();
        failed.sort_by_key(|(failure, case)| {
            (failure.fewest_rules.0.len(), &failure.fewest_rules, &case.rules)
        });
        let mut groups = BTreeMap::new();
        for (example, case) in failed {
            let (verdict, known) = (case.verdict, self.knows(example));
            let new = || Group { verdict, example, cases: Vec::new(), known };
            groups.entry((verdict, &example.cause)).or_insert_with(new).cases.push(case);
        }
        groups.into_values().collect()
    }

    /// Whether every failure is a known one.
    pub fn passed(&self) -> bool {
        self.groups().iter().all(|group| group.known)
    }

    /// Writes a test for each case. A known failure is a skipped test.
    pub fn write_junit(&self, path: &Path) -> Result<()> {
        let name = format!("{} ({})", self.header.name, self.header.kernel);
        let mut cases: Vec<_> = self.cases.iter().collect();
        cases.sort_by_key(|case| &case.rules);
        let test = |case: &CaseResult| {
            let mut status = match &case.failure {
                None => TestCaseStatus::success(),
                Some(failure) if self.knows(failure) => TestCaseStatus::skipped(),
                Some(_) => TestCaseStatus::non_success(NonSuccessKind::Failure),
            };
            if let Some(Failure { cause, reproduce, log, .. }) = &case.failure {
                status.set_type(case.verdict.to_string()).set_message(cause.as_str());
                status.set_description(format!("{reproduce}\n\n{log}"));
            }
            let mut test = TestCase::new(case.rules.to_string(), status);
            test.set_classname(name.as_str());
            test.set_time(Duration::try_from_secs_f64(case.seconds).unwrap_or_default());
            test
        };
        let (mut suite, mut report) =
            (TestSuite::new(name.as_str()), Report::new("cxemu campaign"));
        suite.add_test_cases(cases.into_iter().map(test));
        report.add_test_suite(suite);
        Ok(fs_err::write(path, report.to_string()?)?)
    }
}

pub(super) fn cases(count: usize) -> String {
    format!("{count} case{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Group { example, cases: members, known, .. } in self.groups() {
            let note = if known { ", known" } else { "" };
            writeln!(
                f,
                "{} ({}{note})\n  {}\n",
                example.cause,
                cases(members.len()),
                example.reproduce
            )?;
        }
        let mut verdicts = BTreeMap::<_, usize>::new();
        self.cases.iter().for_each(|case| *verdicts.entry(case.verdict).or_default() += 1);
        write!(f, "{} on {}: {}", self.header.name, self.header.kernel, cases(self.cases.len()))?;
        verdicts.iter().rev().try_for_each(|(verdict, count)| write!(f, ", {count} {verdict}"))?;
        let count =
            |has: fn(&CaseResult) -> bool| self.cases.iter().filter(|case| has(case)).count();
        for (count, what) in [
            (count(|case| !case.unfired.is_empty()), "had a rule that never fired"),
            (
                count(|case| case.unconfirmed.is_some()),
                "failed in a way that a fresh guest did not repeat",
            ),
        ] {
            if count > 0 {
                write!(f, "\n{} {what}", cases(count))?;
            }
        }
        Ok(())
    }
}
