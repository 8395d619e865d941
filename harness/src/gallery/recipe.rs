//! A recipe's file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::guest::{Edit, Kernel};

/// A behaviour of the drivers, how to check it, and how to break it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// From the file's name.
    #[serde(skip)]
    pub number: u32,
    /// From the file's name.
    #[serde(skip)]
    pub name: String,
    /// What a correct driver does.
    pub title: String,
    /// The one kernel that has the feature, unless both do.
    pub(super) only_on: Option<Series>,
    #[serde(rename = "check")]
    pub(super) checks: Vec<Check>,
    /// The bug that the first check catches.
    pub bug: Option<Bug>,
}

/// One of Debian's kernels.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Series {
    Stable,
    Latest,
}

/// Whether something that is `only_on` one series fits `kernel`. A build tree counts as recent.
pub(super) fn fits(only_on: Option<Series>, kernel: &Kernel) -> bool {
    only_on.is_none_or(|series| matches!(series, Series::Stable) == (*kernel == Kernel::Stable))
}

/// Tests and the cards that they need.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Check {
    /// As `python3 -m unittest` names them.
    pub tests: Vec<String>,
    /// The keys of a scenario file.
    #[serde(default)]
    pub scenario: toml::Table,
    /// The tests leave the guest unfit for others.
    #[serde(default)]
    pub alone: bool,
}

/// A mistake that the drivers once had.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bug {
    /// What a user would see.
    pub effect: String,
    /// Each of these must be in the first failure's message or in cxemu's account of the run.
    pub(super) fails_with: Vec<String>,
    pub(super) only_on: Option<Series>,
    #[serde(rename = "edit")]
    edits: Vec<BugEdit>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct BugEdit {
    only_on: Option<Series>,
    file: PathBuf,
    within: String,
    find: String,
    nth: Option<usize>,
    replace: String,
}

impl Bug {
    pub(super) fn edits(&self, kernel: &Kernel) -> Vec<Edit> {
        let edit = |edit: &BugEdit| Edit {
            file: edit.file.clone(),
            within: edit.within.clone(),
            find: edit.find.clone(),
            nth: edit.nth,
            replace: edit.replace.clone(),
        };
        self.edits.iter().filter(|edit| fits(edit.only_on, kernel)).map(edit).collect()
    }
}

impl Recipe {
    pub(super) fn parse(path: &Path, content: &[u8]) -> Result<Self> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let parts = stem.split_once('-').and_then(|(n, name)| Some((n.parse().ok()?, name.into())));
        let (number, name) = parts.context("a recipe's file is named like 03-failed-bind.toml")?;
        let recipe = Self { number, name, ..toml::from_str(str::from_utf8(content)?)? };
        let checks = &recipe.checks;
        let has_tests = !checks.is_empty() && checks.iter().all(|check| !check.tests.is_empty());
        ensure!(has_tests, "a recipe needs a check, and each check a test");
        if let Some(Bug { fails_with, edits, .. }) = &recipe.bug {
            let has_reason = fails_with.iter().any(|sign| !sign.trim().is_empty());
            ensure!(has_reason && !edits.is_empty(), "a bug needs an edit and `fails_with`");
        }
        Ok(recipe)
    }
}
