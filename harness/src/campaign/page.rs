//! Results as one HTML file, which has no script and loads nothing.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::report::{Group, cases};
use super::{CaseResult, Results, Verdict};

/// The register or command that a rule is about, or else its site.
fn subject(rule: &str) -> String {
    let value = |key| rule.split_whitespace().find_map(|word| word.strip_prefix(key));
    let named = value("reg=").or(value("op=")).map(str::to_uppercase);
    named.unwrap_or_else(|| rule.split_whitespace().next().unwrap_or_default().to_owned())
}

/// A square in the colour of an outcome. Its letter tells the same without colour.
fn square(outcome: &str, title: &str, link: Option<String>) -> Markup {
    let letter = if outcome == "passed" { "✓".into() } else { outcome[..1].to_uppercase() };
    html! { a class={ "cell " (outcome) } title=(title) href=[link] { (letter) } }
}

fn outcome(case: &CaseResult) -> String {
    let idle = case.verdict == Verdict::Passed && !case.unfired.is_empty();
    if idle { "unfired".into() } else { case.verdict.to_string() }
}

fn failure(number: usize, Group { verdict, example, cases: members, known }: &Group) -> Markup {
    html! {
        section id={ "failure-" (number) } class=(verdict) {
            h3 { (example.cause) @if *known { " (known)" } }
            pre.line { (example.reproduce) }
            details {
                summary { (cases(members.len())) }
                ul { @for case in members { li { code { (case.rules) } } } }
            }
            details { summary { "The output and the kernel's log" } pre { (example.log) } }
        }
    }
}

impl Results {
    /// Writes the failures in groups, and a map of what was faulted.
    pub fn write_html(&self, path: &Path) -> Result<()> {
        let (header, groups) = (&self.header, self.groups());
        let title = format!("{} on {}", header.name, header.kernel);
        let mut tally = BTreeMap::<_, usize>::new();
        self.cases.iter().for_each(|case| *tally.entry(outcome(case)).or_default() += 1);
        let new = groups.iter().filter(|group| !group.known).count();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width";
                    title { (title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { (title) }
                    p {
                        (cases(self.cases.len())) " with seed " (header.seed) ". Kinds of failure: "
                        (new) " new, " (groups.len() - new) " known."
                    }
                    p { @for (outcome, count) in &tally {
                        span.key { (square(outcome, outcome, None)) " " (count) " " (outcome) } " "
                    } }
                    @if !groups.is_empty() { h2 { "Failures" } }
                    @for (number, group) in groups.iter().enumerate() { (failure(number, group)) }
                    h2 { "What was faulted" }
                    p { "Each square is a case. Point at it for its rules; a failed one leads to its failure." }
                    (self.map(&groups))
                }
            }
        };
        Ok(fs_err::write(path, page.into_string())?)
    }

    fn map(&self, groups: &[Group]) -> Markup {
        let places = groups.iter().enumerate();
        let places: BTreeMap<_, _> =
            places.map(|(number, group)| ((group.verdict, &group.example.cause), number)).collect();
        let mut rows = BTreeMap::<_, BTreeMap<_, _>>::new();
        for case in &self.cases {
            // Shorter first, so that `nth=2` comes before `nth=10`.
            let name = case.rules.to_string();
            for rule in &case.rules.0 {
                rows.entry(subject(rule)).or_default().insert((name.len(), name.clone()), case);
            }
        }
        let link = |case: &CaseResult| {
            let number = places.get(&(case.verdict, &case.failure.as_ref()?.cause))?;
            Some(format!("#failure-{number}"))
        };
        html! { table { @for (subject, cases) in rows {
            tr { th { (subject) } td { @for ((_, name), case) in cases {
                (square(&outcome(case), &name, link(case)))
            } } }
        } } }
    }
}
