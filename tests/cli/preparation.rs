//! What goes wrong before the boot is named, and leaves the cache sound.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{
    assert_ends, assert_gone, cxemu, descendants, guest, list, send, small_cache, text,
};

/// A first run, which fetches from `mirror` on loopback.
fn first_run(cache: &Path, mirror: &TcpListener) -> Command {
    let mut command = guest(&[], "true");
    command.env("CXEMU_CACHE", cache).env_remove("http_proxy");
    command.env("CXEMU_MIRROR", format!("http://{}/debian", mirror.local_addr().unwrap()));
    command
}

fn mirror() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

#[track_caller]
fn assert_empty(cache: &Path) {
    let left = [list(&cache.join("entries")), list(&cache.join("scratch"))].concat();
    assert!(left.is_empty(), "{left:?}");
}

/// Starts a first run, and returns once it waits for a mirror that never answers.
fn stalled(cache: &Path) -> (Child, TcpStream) {
    let mirror = mirror();
    mirror.set_nonblocking(true).unwrap();
    let mut child = first_run(cache, &mirror).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        if let Ok((connection, _)) = mirror.accept() {
            return (child, connection);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("it ended early: {}", text(&child.wait_with_output().unwrap().stderr));
}

#[test]
fn a_missing_mmdebstrap_is_named() {
    let cache = TempDir::new().unwrap();
    let output = first_run(cache.path(), &mirror()).env("PATH", cache.path()).output().unwrap();
    assert_ends(&output, 125, &["mmdebstrap is not on PATH", "apt-get install"]);
    assert_empty(cache.path());
}

#[test]
fn a_qemu_that_is_too_old_is_refused_when_named_and_passed_over_on_the_path() {
    let folder = TempDir::new().unwrap();
    let qemu = folder.path().join("qemu-system-x86_64");
    // Another process writes it: a test thread's fork could hold our descriptor open.
    let write = r#"printf '#!/bin/sh\necho QEMU emulator version 10.0.2\n' > "$0"; chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", write]).arg(&qemu).status().unwrap().success());

    let named = guest(&["--qemu", qemu.to_str().unwrap()], "true").output().unwrap();
    assert_ends(&named, 125, &["QEMU 10.0", "too old", "10.1"]);
    let absent = guest(&[], "true").env("CXEMU_QEMU", folder.path().join("none")).output();
    assert_ends(&absent.unwrap(), 125, &["cannot find the QEMU program"]);
    let on_path = first_run(folder.path(), &mirror()).env("PATH", folder.path()).output();
    assert_ends(&on_path.unwrap(), 125, &["preparing QEMU"]);
}

#[test]
fn bad_options_are_refused_with_125() {
    for (option, cause) in [
        ("--package=a,b", "not a Debian package name"),
        ("--kernel=newest", "`stable` and `latest`"),
        ("--memory=lots", "not a size"),
        ("--memory=2048", "at least 256M"),
        ("--cards=200", "--cards"),
        ("--fault=cmd do=dance", "dance"),
        ("--scenario=/dev/null/file", "cannot read /dev/null/file"),
        ("--cpus=0", "--cpus"),
        ("--timeout=-1", "positive"),
        ("--kernel-log=/dev/null/log", "cannot create /dev/null/log"),
    ] {
        assert_ends(&cxemu(&["run", option]).output().unwrap(), 125, &[cause]);
    }
}

#[test]
fn an_unknown_package_is_named() {
    // As a regular expression, this would match a real package.
    let output = guest(&["--package", "hel.o"], "true").output().unwrap();
    assert_ends(&output, 125, &["Unable to locate package hel.o"]);
}

#[test]
fn a_cache_that_is_restored_elsewhere_needs_no_mirror_and_no_tool() {
    let restored = small_cache();
    // This boot also shows that a WARN, which leaves bit 9, gives 123 with a silent console.
    let mut offline = guest(&[], "dmesg --console-off; echo 512 > /proc/sys/kernel/tainted");
    offline.env("CXEMU_CACHE", restored.path());
    let path = std::env::var_os("PATH").unwrap();
    let only_qemu = TempDir::new().unwrap();
    let mut qemus = std::env::split_paths(&path).map(|folder| folder.join("qemu-system-x86_64"));
    if let Some(qemu) = qemus.find(|qemu| qemu.exists()) {
        std::os::unix::fs::symlink(qemu, only_qemu.path().join("qemu-system-x86_64")).unwrap();
    }
    assert_ends(&offline.env("PATH", only_qemu.path()).output().unwrap(), 123, &["WARN"]);
}

#[test]
fn a_mirror_without_debians_signature_is_refused() {
    let (cache, mirror) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    for suite in ["trixie", "trixie-backports"] {
        let folder = mirror.path().join("dists").join(suite);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("Release"), format!("Codename: {suite}\nComponents: main\n"))
            .unwrap();
    }
    let mut run = guest(&[], "true");
    run.env("CXEMU_CACHE", cache.path());
    run.env("CXEMU_MIRROR", format!("copy://{}", mirror.path().display()));
    assert_ends(&run.output().unwrap(), 125, &["is not signed"]);
    assert_empty(cache.path());
    for part in list(cache.path()) {
        assert_eq!(part.metadata().unwrap().mode() & 0o077, 0, "{part:?} is private");
    }
}

#[test]
fn ctrl_c_during_preparation_leaves_nothing() {
    let cache = TempDir::new().unwrap();
    let (child, _connection) = stalled(cache.path());
    let processes = descendants(child.id());
    assert!(processes.len() > 2, "apt should be running");
    send(child.id(), Signal::INT);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(Signal::INT.as_raw()));
    assert!(text(&output.stderr).contains("interrupted by SIGINT"));
    assert_gone(&processes);
    assert_empty(cache.path());
}

#[test]
fn the_next_run_sweeps_up_after_a_killed_preparation() {
    let cache = TempDir::new().unwrap();
    let (mut child, _connection) = stalled(cache.path());
    let processes = descendants(child.id());
    child.kill().unwrap();
    child.wait().unwrap();
    assert_gone(&processes);
    assert_eq!(fs::read_dir(cache.path().join("scratch")).unwrap().count(), 1);

    let next = first_run(cache.path(), &mirror()).env("PATH", cache.path()).output().unwrap();
    assert_ends(&next, 125, &["mmdebstrap"]);
    assert_empty(cache.path());
}
