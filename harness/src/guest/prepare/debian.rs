//! Debian packages, unpacked into a folder by mmdebstrap.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use crate::guest::Cache;
use crate::guest::process::Process;

const SETUP_HOOK: &str = include_str!("../scripts/mmdebstrap-setup");
const EXTRACT_HOOK: &str = include_str!("../scripts/mmdebstrap-extract");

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
        for folder in ["dev", "etc/apt"] {
            fs::remove_dir_all(root.join(folder))?;
        }
        for file in ["etc/hostname", "etc/resolv.conf"] {
            // They are absent where the host has none.
            let _ = fs::remove_file(root.join(file));
        }
        Ok(Tree(root))
    }
}

/// Keeps only the errors in mmdebstrap's output.
fn without_chatter(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    let lines: Vec<&str> = text.lines().collect();
    let Some(first_error) = lines.iter().position(|line| line.starts_with("E: ")) else {
        return error;
    };
    let (before, after) = lines.split_at(first_error);
    let unmet = before.iter().skip_while(|line| !line.contains("unmet dependencies"));
    let errors = after.iter().filter(|line| line.starts_with("E: "));
    let kept: Vec<&str> = unmet.chain(errors).copied().collect();
    anyhow::anyhow!("mmdebstrap failed:\n{}", kept.join("\n"))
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
    ///
    /// The command works in `folder`, and reaches the tree through a link named `link` there,
    /// because the loader cannot take a path that has a colon in it.
    pub fn command(&self, folder: &Path, link: &str, program: &str) -> Result<Command> {
        if !folder.join(link).exists() {
            std::os::unix::fs::symlink(&self.0, folder.join(link))?;
        }
        let libraries = format!("{link}/usr/lib/x86_64-linux-gnu");
        let mut command = Command::new(folder.join(&libraries).join("ld-linux-x86-64.so.2"));
        command.current_dir(folder).env_clear();
        command.args(["--library-path", &libraries, &format!("{link}/{program}")]);
        Ok(command)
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
