//! Recipes that check the drivers for known bugs, and prove themselves by putting the bugs back.

mod boot;
mod recipe;
mod verdict;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;

use crate::guest::threads::share_out;
use crate::guest::{Cache, Guest, Kernel};
use boot::Boot;
use recipe::fits;
pub use recipe::{Bug, Recipe};
pub use verdict::Verdict;

const CHECKS: &str = "checks";
const RECIPES: &str = "recipes";

/// Recipes, and the Python modules that hold their checks.
pub struct Gallery {
    recipes: Vec<Recipe>,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

/// How to run recipes.
pub struct Settings<'a> {
    /// The kernel of every guest.
    pub kernel: Kernel,
    /// Whether to run them on the driver as it is.
    pub stock: bool,
    /// Whether to run them with their bugs put back.
    pub broken: bool,
    /// The guests that run at once.
    pub jobs: NonZero<usize>,
    /// Shows the guests' output even if it holds no surprise.
    pub verbose: bool,
    /// Makes the guest that a scenario file describes.
    pub guest_of: &'a (dyn Fn(&Path) -> Result<Guest> + Sync),
}

/// A recipe's results.
pub struct Row<'a> {
    /// The recipe.
    pub recipe: &'a Recipe,
    /// On the driver as it is.
    pub stock: Verdict,
    /// With the bug put back.
    pub broken: Verdict,
}

impl Gallery {
    /// Takes files named `recipes/*.toml` and `checks/*`, and then those in the folder `more`.
    pub fn new(files: &[(&str, &[u8])], more: Option<&Path>) -> Result<Self> {
        let mut files: BTreeMap<PathBuf, Vec<u8>> =
            files.iter().map(|&(path, content)| (path.into(), content.into())).collect();
        if let Some(more) = more {
            let parts = [CHECKS, RECIPES].map(|part| more.join(part));
            let parts: Vec<_> = parts.iter().filter(|part| part.is_dir()).collect();
            ensure!(
                !parts.is_empty(),
                "{} has no folder `{RECIPES}` or `{CHECKS}`",
                more.display()
            );
            for part in parts {
                for file in fs::read_dir(part)? {
                    let path = file?.path();
                    if path.is_file() {
                        files.insert(path.strip_prefix(more)?.into(), fs::read(&path)?);
                    }
                }
            }
        }
        let is_toml =
            |path: &Path| path.extension().is_some_and(|e| e.eq_ignore_ascii_case("toml"));
        let mut recipes = BTreeMap::new();
        for (path, content) in files.iter().filter(|(p, _)| p.starts_with(RECIPES) && is_toml(p)) {
            let recipe =
                Recipe::parse(path, content).with_context(|| path.display().to_string())?;
            if let Some(Recipe { name, .. }) = recipes.insert(recipe.number, recipe) {
                bail!("{} has the number of the recipe `{name}`", path.display());
            }
        }
        Ok(Self { recipes: recipes.into_values().collect(), files })
    }

    /// The recipes with these numbers or names, in order; or all, if none is given.
    pub fn select(&self, names: &[String]) -> Result<Vec<&Recipe>> {
        let is = |recipe: &Recipe, name: &String| {
            name.parse() == Ok(recipe.number) || name.eq_ignore_ascii_case(&recipe.name)
        };
        for name in names {
            let exists = self.recipes.iter().any(|recipe| is(recipe, name));
            ensure!(exists, "there is no recipe {name:?}: see `cxemu gallery --list`");
        }
        let is_wanted = |r: &&Recipe| names.is_empty() || names.iter().any(|name| is(r, name));
        Ok(self.recipes.iter().filter(is_wanted).collect())
    }

    /// Runs `recipes`. An error is cxemu's own failure, such as a bug that cannot be put back.
    pub fn run<'a>(
        &self,
        recipes: &[&'a Recipe],
        settings: &Settings,
        cache: &Cache,
    ) -> Result<Vec<Row<'a>>> {
        let (mut rows, boots) = plan(recipes, settings);
        ensure!(!boots.is_empty(), "nothing to run: no recipe fits this kernel and these options");
        let done = share_out(0..settings.jobs.get(), boots, |_job, boot| {
            boot.run(self, settings, cache).map(|verdicts| (boot, verdicts))
        })?;
        for (boot, verdicts) in done {
            for ((recipe, _), verdict) in boot.checks.iter().zip(verdicts) {
                for row in rows.iter_mut().filter(|row| row.recipe.number == recipe.number) {
                    let cell = if boot.bug.is_some() { &mut row.broken } else { &mut row.stock };
                    if !cell.is_surprise() {
                        *cell = verdict.clone();
                    }
                }
            }
        }
        Ok(rows)
    }

    fn write_checks(&self, folder: &Path) -> Result<()> {
        for (path, content) in &self.files {
            if let Ok(name) = path.strip_prefix(CHECKS) {
                fs::write(folder.join(name), content)?;
            }
        }
        Ok(())
    }
}

/// The rows before any run, and the boots that fill them in.
fn plan<'a>(recipes: &[&'a Recipe], settings: &Settings) -> (Vec<Row<'a>>, Vec<Boot<'a>>) {
    let (mut rows, mut stock, mut broken) = (Vec::new(), Vec::<Boot>::new(), Vec::new());
    let (left_out, unfit) = (Verdict::NotRun("-"), Verdict::NotRun("not in this kernel"));
    for &recipe in recipes {
        if !fits(recipe.only_on, &settings.kernel) {
            rows.push(Row { recipe, stock: unfit.clone(), broken: left_out.clone() });
            continue;
        }
        for check in recipe.checks.iter().filter(|_| settings.stock) {
            match stock.iter_mut().find(|boot| boot.suits(recipe, check)) {
                Some(boot) => boot.checks.push((recipe, check)),
                None => stock.push(Boot { checks: vec![(recipe, check)], bug: None }),
            }
        }
        let verdict = match &recipe.bug {
            _ if !settings.broken => left_out.clone(),
            None => Verdict::NotRun("there is none"),
            Some(_) if matches!(settings.kernel, Kernel::Tree(_)) => {
                Verdict::NotRun("not in a build tree")
            }
            Some(bug) if !fits(bug.only_on, &settings.kernel) => unfit.clone(),
            Some(bug) => {
                let checks = recipe.checks.iter().take(1).map(|check| (recipe, check)).collect();
                broken.push(Boot { checks, bug: Some(bug) });
                left_out.clone()
            }
        };
        rows.push(Row { recipe, stock: left_out.clone(), broken: verdict });
    }
    stock.append(&mut broken);
    (rows, stock)
}
