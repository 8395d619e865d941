//! `cxemu doctor` and `cxemu cache`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use cxemu_harness::guest::{Cache, Diagnosis, Health, Monitor, diagnose};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// The QEMU to check [default: the one on PATH]
    #[arg(long, value_name = "PROGRAM", env = "CXEMU_QEMU")]
    qemu: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum CacheCommand {
    /// List what is prepared, with its size
    List,
    /// Remove what is prepared; do so while no guest runs
    Clean {
        /// Only the entries with these names in the list [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Print the cache's folder, whose `entries` can be saved and restored elsewhere
    Path,
    /// Print the versions of all prepared packages, as a file for CXEMU_LOCK
    Lock,
}

pub fn doctor(args: &DoctorArgs, monitor: &Monitor) -> Result<u8> {
    let diagnoses = diagnose(args.qemu.as_deref(), monitor);
    for Diagnosis { subject, health, detail } in &diagnoses {
        writeln!(stdout(), "{health:8} {subject:11} {detail}")?;
    }
    Ok(diagnoses.iter().any(|diagnosis| diagnosis.health == Health::Missing).into())
}

pub fn cache(command: CacheCommand, monitor: &Monitor) -> Result<u8> {
    let cache = Cache::from_env(monitor.clone())?;
    let entries = cache.entries()?;
    match command {
        CacheCommand::List => {
            for entry in &entries {
                let (size, path) = (ByteSize(entry.bytes()?).to_string(), entry.path.display());
                writeln!(stdout(), "{:18} {size:>10}  {path}", entry.name)?;
            }
        }
        CacheCommand::Clean { names } => {
            for name in &names {
                let known = entries.iter().any(|entry| entry.name.eq_ignore_ascii_case(name));
                ensure!(known, "the cache has no {name:?}; `cxemu cache list` shows the names");
            }
            for entry in &entries {
                if names.is_empty() || names.iter().any(|it| it.eq_ignore_ascii_case(&entry.name)) {
                    cache.remove(entry)?;
                    monitor.say(format_args!("removed {}", entry.name));
                }
            }
        }
        CacheCommand::Path => writeln!(stdout(), "{}", cache.path().display())?,
        CacheCommand::Lock => {
            ensure!(!entries.is_empty(), "the cache is empty: run `cxemu prepare` first");
            write!(stdout(), "{}", cache.versions()?)?;
        }
    }
    Ok(0)
}
