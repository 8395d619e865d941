//! The `[campaign]` table of a scenario file.

use std::num::NonZero;
use std::path::Path;

use anyhow::Result;
use cxemu_emu::{Complaint, Rule, SettingsFile, look_up};
use serde::Deserialize;
use toml::Spanned;

use super::plan::{self, Case, MAX_CASES, Mode, Sweep};

/// A workload, a check, and the faults to try them with.
#[derive(Clone, Debug)]
pub struct Campaign {
    /// The file's name without its extension.
    pub name: String,
    /// The whole file.
    pub(super) text: String,
    pub(super) setup: String,
    pub(super) workload: String,
    pub(super) check: String,
    pub(super) step_seconds: u32,
    pub(super) mode: Mode,
    /// The causes of failures that do not fail the campaign.
    pub(super) known: Vec<String>,
}

#[derive(Deserialize)]
struct File {
    campaign: Option<Spanned<Table>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    mode: Spanned<String>,
    #[serde(default)]
    common: String,
    setup: Option<String>,
    workload: String,
    #[serde(default)]
    check: String,
    step_timeout: Option<NonZero<u32>>,
    faults: Option<Spanned<Vec<Spanned<Listed>>>>,
    actions: Option<Spanned<Vec<Spanned<String>>>>,
    commands: Option<Spanned<Vec<Spanned<String>>>>,
    skip: Option<Spanned<Vec<Spanned<String>>>>,
    most_per_command: Option<Spanned<NonZero<usize>>>,
    cases: Option<Spanned<NonZero<usize>>>,
    most_rules: Option<Spanned<NonZero<usize>>>,
    #[serde(default)]
    known: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a fault is a rule, or a list of rules that act together")]
enum Listed {
    One(String),
    Several(Vec<String>),
}

#[derive(Clone, Copy, PartialEq)]
enum ModeName {
    List,
    Sweep,
    Random,
}

impl Campaign {
    /// Reads the campaign in a scenario file.
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(SettingsFile::read(path)?.parse(|text| Self::parse(name, text))?)
    }

    fn parse(name: String, text: &str) -> Result<Self, Complaint> {
        let File { campaign } = toml::from_str(text)?;
        let missing = || Complaint::about(&Spanned::new(0..0, ()), "there is no [campaign] table");
        let table = campaign.ok_or_else(missing)?.into_inner();
        // The shell would take a carriage return for part of a word.
        let script = |step: &str| format!("{}\n{step}", table.common).replace("\r\n", "\n");
        Ok(Self {
            name,
            text: text.into(),
            setup: script(table.setup.as_deref().unwrap_or("cxemu-setup")),
            workload: script(&table.workload),
            check: script(&table.check),
            step_seconds: table.step_timeout.map_or(60, NonZero::get),
            mode: table.mode()?,
            known: table.known,
        })
    }
}

fn refuse<T>(value: &Option<Spanned<T>>, problem: &str) -> Result<(), Complaint> {
    value.as_ref().map_or(Ok(()), |value| Err(Complaint::about(value, problem)))
}

fn or_default(number: &Option<Spanned<NonZero<usize>>>, default: usize) -> usize {
    number.as_ref().map_or(default, |number| number.get_ref().get())
}

fn items<T>(list: &Option<Spanned<Vec<T>>>) -> &[T] {
    list.as_ref().map_or(&[], |list| list.get_ref())
}

impl Table {
    fn mode(&self) -> Result<Mode, Complaint> {
        use ModeName::*;
        let names = [("list", List), ("sweep", Sweep), ("random", Random)];
        let name = look_up("mode", self.mode.get_ref().trim(), &names);
        let name = name.map_err(|unknown| Complaint::about(&self.mode, unknown))?;
        if name != Random {
            refuse(&self.cases, r#"`cases` is for mode = "random""#)?;
            refuse(&self.most_rules, r#"`most_rules` is for mode = "random""#)?;
        }
        let faults = match (name, &self.faults) {
            (List, None) => return Err(Complaint::about(&self.mode, "a list needs `faults`")),
            (Sweep, Some(faults)) => {
                return Err(Complaint::about(faults, "a sweep has no `faults`"));
            }
            (_, Some(faults)) => Mode::List(self.listed(faults)?),
            (_, None) => Mode::Sweep(self.sweep()?),
        };
        if name != Random {
            return Ok(faults);
        }
        let (cases, most_rules) = (or_default(&self.cases, 100), or_default(&self.most_rules, 3));
        if cases > MAX_CASES {
            refuse(&self.cases, &format!("there can be at most {MAX_CASES} cases"))?;
        }
        Ok(Mode::Random { pool: Box::new(faults), cases, most_rules })
    }

    fn listed(&self, faults: &Spanned<Vec<Spanned<Listed>>>) -> Result<Vec<Case>, Complaint> {
        const SWEEP_ONLY: &str = "this is for a sweep, and does not go with `faults`";
        [&self.actions, &self.commands, &self.skip]
            .iter()
            .try_for_each(|key| refuse(key, SWEEP_ONLY))?;
        refuse(&self.most_per_command, SWEEP_ONLY)?;
        let case = |listed: &Spanned<Listed>| {
            let texts = match listed.get_ref() {
                Listed::One(rule) => std::slice::from_ref(rule),
                Listed::Several(rules) => rules,
            };
            let rules: Result<Vec<_>, _> = texts.iter().map(|text| Rule::parse(text)).collect();
            rules.map(|rules| Case::of(&rules)).map_err(|error| Complaint::about(listed, error))
        };
        faults.get_ref().iter().map(case).collect()
    }

    fn sweep(&self) -> Result<Sweep, Complaint> {
        let action = |words: &Spanned<String>| {
            let rule = Rule::parse(&format!("cmd nth=1 {}", words.get_ref()));
            rule.map_err(|error| Complaint::about(words, error))?;
            Ok(words.get_ref().split_whitespace().collect::<Vec<_>>().join(" "))
        };
        let actions = match self.actions {
            Some(_) => items(&self.actions).iter().map(action).collect::<Result<_, Complaint>>()?,
            None => vec!["do=fail".into()],
        };
        let names: Vec<_> = plan::commands().map(|(name, _)| (name, name)).collect();
        let commands = |list: &[Spanned<String>]| -> Result<Vec<_>, Complaint> {
            let find = |name: &Spanned<String>| {
                look_up("command", name.get_ref().trim(), &names)
                    .map_err(|e| Complaint::about(name, e))
            };
            list.iter().map(find).collect()
        };
        Ok(Sweep {
            actions,
            only: self.commands.as_ref().map(|list| commands(list.get_ref())).transpose()?,
            skip: commands(items(&self.skip))?,
            most_per_command: or_default(&self.most_per_command, 100),
        })
    }
}
