//! A lock file: the versions of Debian's packages that each kind of cache entry must have.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fs_err as fs;

use super::prepare::versions;

/// Where an entry lists its packages: beside an image, or in an unpacked tree.
const STATUS_FILES: [&str; 2] = ["status", "tree/var/lib/dpkg/status"];

/// The versions that are allowed, by the name of the entry and then of the package.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pins(BTreeMap<String, BTreeMap<String, BTreeSet<String>>>);

/// The name and version of each package in an entry.
fn packages(entry: &Path) -> Result<Vec<(String, String)>> {
    let Some(file) = STATUS_FILES.iter().map(|name| entry.join(name)).find(|file| file.exists())
    else {
        return Ok(Vec::new());
    };
    let status = fs::read_to_string(file)?;
    Ok(versions(&status).map(|(name, version)| (name.into(), version.into())).collect())
}

impl Pins {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).context("a lock file is UTF-8 text")?;
        let mut pins = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let line = line.split('#').next().unwrap_or_default();
            match Vec::from_iter(line.split_whitespace())[..] {
                [] => {}
                [entry, package, version] => {
                    pins.add(&entry.to_lowercase(), package.to_lowercase(), version.into());
                }
                _ => bail!("{}:{number}: expected ENTRY PACKAGE VERSION", path.display()),
            }
        }
        Ok(pins)
    }

    fn add(&mut self, name: &str, package: String, version: String) {
        self.0.entry(name.into()).or_default().entry(package).or_default().insert(version);
    }

    /// Allows the versions that `entry` has.
    pub(super) fn record(&mut self, name: &str, entry: &Path) -> Result<()> {
        packages(entry)?
            .into_iter()
            .for_each(|(package, version)| self.add(name, package, version));
        Ok(())
    }

    /// Tells of a package in `entry` that is pinned to another version.
    pub(super) fn conflict(&self, name: &str, entry: &Path) -> Result<Option<String>> {
        let Some(pins) = self.0.get(name) else { return Ok(None) };
        Ok(packages(entry)?.into_iter().find_map(|(package, version)| {
            let pinned = pins.get(&package).filter(|pinned| !pinned.contains(&version))?.last()?;
            Some(format!("the lock file has {package} {pinned}, and the mirror {version}"))
        }))
    }

    /// The pins of one kind of entry, as apt's preferences.
    pub(super) fn preferences(&self, name: &str) -> String {
        let pin = |(package, version)| {
            format!("Package: {package}\nPin: version {version}\nPin-Priority: 1001\n\n")
        };
        self.0.get(name).into_iter().flat_map(pairs).map(pin).collect()
    }
}

fn pairs(pins: &BTreeMap<String, BTreeSet<String>>) -> impl Iterator<Item = (&String, &String)> {
    pins.iter().flat_map(|(package, versions)| versions.iter().map(move |each| (package, each)))
}

impl fmt::Display for Pins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# For CXEMU_LOCK. Each line has a cache entry, a package and its version.")?;
        self.0.iter().try_for_each(|(name, pins)| {
            pairs(pins).try_for_each(|(package, version)| writeln!(f, "{name} {package} {version}"))
        })
    }
}
