//! Runs with cards: the guest's network, the demo, and failures of the device.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use cxemu_harness::guest::{Cache, Monitor, Qemu};
use tempfile::TempDir;

use crate::support::{DEMO_RESULTS, assert_ends, cxemu, list, text};

/// The README's test has the latest kernel.
#[test]
fn the_demo_counts_exactly() {
    let output = cxemu(&["demo", "--cpus=1", "--timeout=300", "--kernel=stable"]).output().unwrap();
    assert_ends(&output, 0, &[]);
    let stdout = text(&output.stdout);
    assert!(DEMO_RESULTS.iter().all(|result| stdout.contains(result)), "{stdout}");
}

#[test]
fn the_command_starts_after_a_failed_probe_in_the_guest_of_its_scenario() {
    let (fails, idle) = ("cmd op=ENABLE_HCA do=fail", "cmd op=CREATE_QP do=hang");
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("run.toml"), "cpus = 1\nmemory = '1G'").unwrap();
    let script = r#"
        cxemu ctl fault list
        [ "$(nproc)" = 1 ] && awk '/MemTotal/ { exit !($2 > 9e5 && $2 < 2^20) }' /proc/meminfo && exit 9
    "#;
    let mut run = cxemu(&["run", "--scenario=run.toml", "--seed=77"]);
    run.args(["--fault", fails, "--fault", idle, "--", "sh", "-c", script]);
    let output = run.current_dir(&folder).output().unwrap();
    let unfired = format!("never fired: {idle}");
    assert_ends(&output, 9, &["probe failed", "ENABLE_HCA", &unfired, "--seed 77"]);
    assert!(text(&output.stdout).contains(fails));
}

#[test]
fn a_trace_that_cannot_be_written_gives_125() {
    let output =
        cxemu(&["run", "--cpus=1", "--trace", "/dev/full", "--", "true"]).output().unwrap();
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

    let mut run = cxemu(&["run", "--cpus=1", "--control", "control", "--", "true"]);
    let output = run.current_dir(&folder).env("CXEMU_QEMU", &wrapper).output().unwrap();
    assert_ends(&output, 125, &["not shared", "share=on"]);
    assert_eq!(list(folder.path()), [wrapper]);
}
