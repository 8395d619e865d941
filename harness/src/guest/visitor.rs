//! A command that is one of the host's own programs, such as a test that cargo has built.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Monitor;
use super::initramfs::Initramfs;
use super::program::Dependencies;

/// A path in one of these means the guest's program.
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin",
    "/sbin",
    "/lib",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/libexec",
    "/usr/local",
    "/usr/share",
];
/// How the names of the variables start that Rust's tests read.
const PASSED_ON: &[&str] = &["RUST_", "CARGO_PKG_", "CARGO_MANIFEST_"];
/// The guest's loader looks here last, so its own libraries, rdma-core among them, come first.
const LAST_RESORT: &str = "/usr/lib";

/// The host's file that a command names, if it names one.
pub(super) fn find(command: &Path, folder: &Path) -> Option<PathBuf> {
    let is_path = command.as_os_str().as_bytes().contains(&b'/');
    let is_guests = SYSTEM_FOLDERS.iter().any(|system| command.starts_with(system));
    folder.join(command).canonicalize().ok().filter(|file| is_path && !is_guests && file.is_file())
}

/// Gives the guest the program's libraries, and the program itself unless it is in the shared
/// `folder`. Returns the path at which the guest then has it.
pub(super) fn bring(
    program: PathBuf,
    folder: &Path,
    initramfs: &mut Initramfs,
    monitor: &Monitor,
) -> Result<Option<PathBuf>> {
    for library in Dependencies::of_foreign(&program, monitor)?.libraries {
        initramfs.add_library(LAST_RESORT, &library)?;
    }
    if program.starts_with(folder) {
        return Ok(None);
    }
    initramfs.add_program(&program)?;
    Ok(Some(program))
}

/// The host's variables that go with such a program, as `NAME=value`.
pub(super) fn environment() -> Vec<OsString> {
    let passed = std::env::vars_os().filter(|(name, _)| {
        PASSED_ON.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
    });
    passed.map(|(name, value)| [name, value].join("=".as_ref())).collect()
}
