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
    let named = folder.join(command);
    let file = named.canonicalize().ok().filter(|file| is_path && file.is_file())?;
    let is_guests = SYSTEM_FOLDERS.iter().any(|it| command.starts_with(it) || file.starts_with(it));
    // An earlier guest may have left a link to any of the host's files.
    let by_link = named.starts_with(folder) && !named.iter().any(|part| part == "..");
    (file.starts_with(folder) || !(is_guests || by_link)).then_some(file)
}

/// Gives the guest the program's libraries, and the program itself unless it is in the shared
/// `folder`. Returns the path at which the guest then has it.
pub(super) fn bring(
    program: PathBuf,
    folder: &Path,
    initramfs: &mut Initramfs,
    monitor: &Monitor,
) -> Result<Option<PathBuf>> {
    // What the host's loader cannot read may still run in the guest.
    for library in Dependencies::of_foreign(&program, monitor).unwrap_or_default().libraries {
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

#[test]
fn only_the_user_can_name_a_file_outside_the_folder() {
    let parent = tempfile::tempdir().unwrap();
    let parent = parent.path().canonicalize().unwrap();
    let (folder, outside) = (parent.join("shared"), parent.join("outside"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(&outside, "").and(std::fs::write(folder.join("own"), "")).unwrap();
    std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
    let found = |command: &str| find(command.as_ref(), &folder);
    assert_eq!(found("./own"), Some(folder.join("own")));
    assert_eq!(
        [found("../outside"), find(&outside, &folder)],
        [0; 2].map(|_| Some(outside.clone()))
    );
    assert_eq!(["own", "./link", "/bin/sh"].map(found), [None, None, None]);
}
