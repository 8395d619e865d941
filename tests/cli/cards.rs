//! Runs with cards: the guest's network, the demo, and failures of the device.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use cxemu_harness::guest::{Cache, Monitor, Qemu};
use tempfile::TempDir;

use crate::support::{assert_ends, cxemu, list};

#[test]
fn a_trace_that_cannot_be_written_gives_125() {
    let output = cxemu(&["run", "--trace", "/dev/full", "--", "true"]).output().unwrap();
    assert_ends(&output, 125, &["trace", "No space left"]);
}

#[test]
fn unshared_memory_gives_125() {
    let cache = Cache::from_env(Monitor::default()).unwrap();
    let qemu = Qemu::find(&cache, None).unwrap().command();
    let words = [qemu.get_program()].into_iter().chain(qemu.get_args());
    let qemu = shlex::try_join(words.filter_map(OsStr::to_str)).unwrap();
    let folder = TempDir::new().unwrap();
    let wrapper = folder.path().join("qemu");
    fs::write(&wrapper, format!("#!/bin/bash\nexec {qemu} \"${{@/share=on/share=off}}\"\n"))
        .unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();

    let mut run = cxemu(&["run", "--control", "control", "--", "true"]);
    let output = run.current_dir(&folder).env("CXEMU_QEMU", &wrapper).output().unwrap();
    assert_ends(&output, 125, &["not shared", "share=on"]);
    assert_eq!(list(folder.path()), [wrapper]);
}
