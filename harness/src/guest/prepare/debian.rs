//! Debian packages, unpacked into a folder by mmdebstrap.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use indicatif::ProgressBar;

use crate::guest::Cache;
use crate::guest::process::Process;

const SETUP_HOOK: &str = include_str!("../scripts/mmdebstrap-setup");
const EXTRACT_HOOK: &str = include_str!("../scripts/mmdebstrap-extract");

/// How the lines of mmdebstrap and apt start that explain no failure.
#[rustfmt::skip]
const CHATTER: &[&str] = &[
    "I: ", "Get:", "Hit:", "Ign:", "Reading ", "Building ", "W: hooklistener", "E: apt-get ",
    "E: apt download failed",
];

/// Debian's stable release.
pub const SUITE: &str = "trixie";
/// The steps by which [`Request::unpack`] advances a progress bar.
pub const UNPACK_STEPS: u64 = 3;

/// The name of a Debian package.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Package(String);

impl Package {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Package {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = name.to_ascii_lowercase();
        ensure!(
            name.len() >= 2
                && name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
                // To apt, a final minus means removal.
                && !name.ends_with('-'),
            "not a Debian package name (letters and digits, with `+`, `-` and `.` inside)"
        );
        Ok(Self(name))
    }
}

/// Packages to unpack, with their dependencies.
#[derive(Default)]
pub struct Request<'a> {
    pub packages: &'a [&'a str],
    /// Prefer the versions in backports.
    pub backports: bool,
    /// What to treat as present already, in the format of dpkg's status file.
    pub present: &'a str,
}

impl Request<'_> {
    /// The tree in the cache's entry `name`, which is unpacked as the `job` if it is absent.
    pub fn cached(&self, cache: &Cache, name: &str, recipe: &[&str], job: &str) -> Result<Tree> {
        let entry = cache.entry(name, recipe, |scratch, output| {
            let bar = cache.monitor.progress(job, UNPACK_STEPS)?;
            Ok(fs::rename(self.unpack(cache, scratch, &bar)?.0, output.join("tree"))?)
        })?;
        Ok(Tree(entry.join("tree")))
    }

    /// Unpacks into a new folder in `scratch`. No maintainer script runs.
    pub fn unpack(&self, cache: &Cache, scratch: &Path, bar: &ProgressBar) -> Result<Tree> {
        ensure!(cfg!(target_arch = "x86_64"), "guests need an x86-64 host");
        let mmdebstrap = which::which("mmdebstrap").ok().context(
            "mmdebstrap is not on PATH, and the first run needs it to fetch Debian's packages: \
             install it with `sudo apt-get install mmdebstrap debian-archive-keyring`",
        )?;
        fs::write(scratch.join("present"), self.present)?;
        let root = scratch.join("tree");
        let mut command = Command::new(mmdebstrap);
        command
            .env("TMPDIR", scratch)
            .args(["--mode=chrootless", "--variant=extract", "--architectures=amd64"])
            // Extraction runs nothing from the packages, so it cannot harm the host.
            .arg("--skip=check/chrootless")
            // Otherwise apt takes an unknown name for a regular expression.
            .arg(r#"--aptopt=APT::Cmd::Pattern-Only "true""#)
            .arg(r#"--aptopt=Acquire::Retries "3""#)
            .arg(format!("--setup-hook={SETUP_HOOK}"))
            .arg(format!("--extract-hook={EXTRACT_HOOK}"))
            .arg(format!("--include={}", self.packages.join(",")));
        if self.backports {
            command
                .env("CXEMU_BACKPORTS_OF", SUITE)
                .arg(format!(r#"--aptopt=APT::Default-Release "{SUITE}-backports""#));
        }
        command.arg("--").arg(SUITE).arg(&root).args(&cache.mirror);

        let bar = bar.clone();
        let show_progress = move |line: &str| {
            let step = match line {
                "I: running apt-get update..." => "reading Debian's package lists",
                "I: downloading packages with apt..." => "downloading",
                "I: extracting archives..." => "unpacking",
                _ => return,
            };
            begin(&bar, step);
        };
        Process::spawn("mmdebstrap", command, show_progress)?
            .finish(&cache.monitor)
            .map_err(without_chatter)
            .with_context(|| format!("cannot fetch {} from Debian", self.packages.join(", ")))?;
        // mmdebstrap's clean-up removes dpkg's folder. It also leaves facts about the host.
        fs::create_dir_all(root.join("var/lib/dpkg"))?;
        fs::rename(scratch.join("status"), root.join("var/lib/dpkg/status"))?;
        for path in ["dev", "etc/apt", "etc/hostname", "etc/resolv.conf"].map(|p| root.join(p)) {
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => fs::remove_dir_all(path)?,
                Ok(_) => fs::remove_file(path)?,
                Err(_absent) => {}
            }
        }
        Ok(Tree(root))
    }
}

/// Keeps only what mmdebstrap printed about its failure.
fn without_chatter(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    // Each step starts with an `I:` line, so the failed one follows the last before the error.
    let first_error = text.find("\nE: ").unwrap_or(text.len());
    let Some(step) = text[..first_error].rfind("\nI: ") else { return error };
    let is_news = |line: &&str| !CHATTER.iter().any(|start| line.starts_with(start));
    anyhow::anyhow!(text[step..].lines().filter(is_news).collect::<Vec<_>>().join("\n  "))
}

/// The name and version of each package in dpkg's `status`.
pub fn versions(status: &str) -> impl Iterator<Item = (&str, &str)> {
    status.split("\n\n").filter_map(|stanza| {
        let field = |name| stanza.lines().find_map(|line| line.strip_prefix(name));
        field("Package: ").zip(field("Version: "))
    })
}

/// Moves the bar on to its next step.
pub fn begin(bar: &ProgressBar, step: &'static str) {
    bar.inc(u64::from(!bar.message().is_empty()));
    bar.set_message(step);
}

/// A folder of unpacked packages.
#[derive(Clone, Debug)]
pub struct Tree(pub PathBuf);

impl Tree {
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    /// The packages in the tree and those that were present before, as dpkg lists them.
    pub fn status(&self) -> Result<String> {
        Ok(fs::read_to_string(self.join("var/lib/dpkg/status"))?)
    }

    /// Runs one of the tree's programs on the tree's own libraries, whatever the host has.
    pub fn command(&self, program: &str) -> Command {
        let libraries = self.join("usr/lib/x86_64-linux-gnu");
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.env_clear().arg("--library-path").arg(libraries).arg(self.join(program));
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn package_names_follow_debian_policy() {
        for (given, name) in [("g++", "g++"), ("python3.13", "python3.13"), ("JQ", "jq")] {
            assert_eq!(given.parse::<Package>().unwrap().as_str(), name);
        }
        for bad in ["", "x", "a,b", "a b", "-jq", "jq-", "jq=1", "./a.deb", "?essential", "é1"] {
            assert!(bad.parse::<Package>().is_err(), "{bad}");
        }
    }
}
