//! What this host has and lacks for running guests.

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;

use super::machine::kvm_works;
use super::{Cache, Monitor, Qemu};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// The entries that a default guest boots from, beside QEMU.
const BOOT_ENTRIES: [&str; 3] = ["tools", "image", "kernel-latest"];
/// What the first run needs at its peak.
const ROOM: ByteSize = ByteSize::gib(2);

/// How well a need is met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    Ok,
    /// Guests run all the same.
    Note,
    /// No guest can run.
    Missing,
}

/// One need of cxemu's.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub subject: &'static str,
    pub health: Health,
    /// What was found, and how to mend it.
    pub detail: String,
}

fn judge(subject: &'static str, found: Result<String, (Health, String)>) -> Diagnosis {
    let (health, detail) = found.map_or_else(|lack| lack, |detail| (Health::Ok, detail));
    Diagnosis { subject, health, detail }
}

fn either(holds: bool, yes: &str, lack: Health, no: &str) -> Result<String, (Health, String)> {
    if holds { Ok(yes.into()) } else { Err((lack, no.into())) }
}

/// Looks at the host, and fetches nothing. `qemu` is the program that the user has named.
pub fn diagnose(qemu: Option<&Path>, monitor: &Monitor) -> Vec<Diagnosis> {
    let cache = Cache::from_env(monitor.clone());
    let entries = cache.iter().flat_map(|cache| cache.entries().unwrap_or_default());
    let entries: Vec<_> = entries.map(|entry| entry.name).collect();
    let has = |name: &&str| entries.iter().any(|entry| entry == name);
    let (named, installed) = (qemu.is_some(), Qemu::on_host(qemu, monitor));
    let prepared = BOOT_ENTRIES.iter().all(has) && (installed.is_ok() || has(&"qemu"));
    let for_fetching = if prepared { Health::Note } else { Health::Missing };
    let install = |package| format!("needed to fetch from Debian: sudo apt-get install {package}");

    let qemu = match installed {
        Ok(_) => Ok("the host's has vfio-user".into()),
        Err(error) if named => Err((Health::Missing, format!("{error:#}"))),
        Err(_) if has(&"qemu") => Ok("Debian's is in the cache".into()),
        Err(_) => Ok("the first run fetches Debian's".into()),
    };
    let cache = cache.and_then(|cache| {
        let disk = rustix::fs::statvfs(cache.path())?;
        Ok((cache, ByteSize(disk.f_bavail * disk.f_frsize)))
    });
    let cache = match cache {
        Ok((cache, free)) if free >= ROOM => Ok(format!("{}, {free} free", cache.path().display())),
        Ok((_, free)) => Err((for_fetching, format!("{free} of {ROOM} free: set CXEMU_CACHE"))),
        Err(error) => Err((Health::Missing, format!("{error:#}"))),
    };
    let x86 = cfg!(target_arch = "x86_64");
    let (fetcher, keys) = (which::which("mmdebstrap").is_ok(), Path::new(KEYRING).exists());
    let no_kvm = "no usable /dev/kvm, so guests are emulated, and slower";
    let unprepared = "the first run fetches it; `cxemu prepare` does so now";
    vec![
        judge("processor", either(x86, "x86-64", Health::Missing, "guests need x86-64")),
        judge("KVM", either(kvm_works(), "usable", Health::Note, no_kvm)),
        judge("QEMU", qemu),
        judge("mmdebstrap", either(fetcher, "on PATH", for_fetching, &install("mmdebstrap"))),
        judge("keyring", either(keys, KEYRING, for_fetching, &install("debian-archive-keyring"))),
        judge("cache", cache),
        judge("guest", either(prepared, "prepared; it needs no network", Health::Note, unprepared)),
    ]
}
