//! A QEMU that has `vfio-user-pci`: the user's choice, the host's, or the one in backports.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::FORMAT;
use super::debian::{Request, SUITE, Tree};
use crate::guest::{Cache, Monitor, process};

const PROGRAM: &str = "qemu-system-x86_64";
/// The first release with `vfio-user-pci`.
const OLDEST: Version = Version { major: 10, minor: 1 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    fn parse(banner: &str) -> Option<Self> {
        let version = banner.strip_prefix("QEMU emulator version ")?;
        let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some(Self { major: numbers.next()?.ok()?, minor: numbers.next()?.ok()? })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A QEMU that can take the card.
pub struct Qemu(Source);

enum Source {
    Installed(PathBuf),
    Unpacked(Tree),
}

impl Qemu {
    /// The `named` one if it will do; with no name, the one on `PATH`, or else a fetched one.
    pub fn find(cache: &Cache, named: Option<&Path>) -> Result<Self> {
        match Self::on_host(named, &cache.monitor) {
            Err(_) if named.is_none() => Self::from_backports(cache),
            found => found,
        }
    }

    /// The `named` one or the one on `PATH`, if it will do.
    pub(in crate::guest) fn on_host(named: Option<&Path>, monitor: &Monitor) -> Result<Self> {
        let program = named.unwrap_or(Path::new(PROGRAM));
        let name = program.display().to_string();
        let program = which::which(program).ok();
        let program = program.with_context(|| format!("cannot find the QEMU program {name}"))?;
        let mut command = Command::new(&program);
        command.arg("--version");
        let banner = process::run(&name, command, monitor)?;
        let version = banner.iter().find_map(|line| Version::parse(line));
        let version = version.with_context(|| format!("{name} does not print a QEMU version"))?;
        ensure!(
            version >= OLDEST,
            "{name} is QEMU {version}, which is too old: vfio-user needs {OLDEST} or later. \
             Without --qemu and CXEMU_QEMU, cxemu fetches one"
        );
        Ok(Self(Source::Installed(std::path::absolute(program)?)))
    }

    fn from_backports(cache: &Cache) -> Result<Self> {
        let request = Request { packages: &["qemu-system-x86"], backports: true, present: "" };
        request.cached(cache, "qemu", &[FORMAT, SUITE], "QEMU").map(Source::Unpacked).map(Self)
    }

    /// A command that starts this QEMU and takes the usual arguments.
    pub fn command(&self) -> Command {
        match &self.0 {
            Source::Installed(program) => Command::new(program),
            Source::Unpacked(tree) => {
                let mut command = tree.command(&format!("usr/bin/{PROGRAM}"));
                command.env("QEMU_MODULE_DIR", tree.join("usr/lib/x86_64-linux-gnu/qemu"));
                for firmware in ["usr/share/qemu", "usr/share/seabios"] {
                    command.arg("-L").arg(tree.join(firmware));
                }
                command
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let parse = |version| Version::parse(&format!("QEMU emulator version {version}")).unwrap();
        assert!(parse("9.2.0") < OLDEST);
        assert!(parse("10.0.13 (Debian 1:10.0.13+ds-0+deb13u1)") < OLDEST);
        assert!(parse("10.1.0") >= OLDEST);
        assert!(parse("11.0.50 (v11.0.0-1-gabcdef)") >= OLDEST);
        assert_eq!(Version::parse("qemu-img version 10.1.0"), None);
    }
}
