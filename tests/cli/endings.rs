//! Each way in which a run can go wrong has its status and its message, and leaves nothing.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Output};
use std::time::Duration;

use cxemu_harness::guest::Kernel;
use rustix::process::Signal;

use crate::support::{assert_ends, assert_gone, descendants, guest, qemu_of, send, start, text};

#[test]
fn a_panic_gives_123_with_the_log() {
    for kernel in Kernel::ALL {
        let script = "echo c > /proc/sysrq-trigger";
        let output = guest(&["--kernel", &kernel.to_string()], script).output().unwrap();
        assert_ends(&output, 123, &["kernel panicked", "sysrq triggered crash", "Call Trace"]);
    }
}

#[test]
fn a_guest_that_powers_off_gives_125() {
    let output = guest(&[], "echo o > /proc/sysrq-trigger; sleep 1000").output().unwrap();
    assert_ends(&output, 125, &["powered off"]);
}

#[test]
fn the_time_limit_gives_124() {
    let output = guest(&["--timeout", "1.5"], "sleep 1000").output().unwrap();
    assert_ends(&output, 124, &["timed out after 1.5s"]);
}

#[test]
fn a_boot_that_hangs_gives_124() {
    let options = ["--boot-timeout", "3", "--kernel-arg", "rdinit=/bin/busybox -- sleep 1000"];
    assert_ends(&guest(&options, "true").output().unwrap(), 124, &["hung while booting"]);
}

fn running(options: &[&str]) -> Child {
    start(guest(options, "echo running; sleep 1000")).0
}

/// For what concerns only the host's processes, which need not wait for the boot.
fn booting() -> Child {
    let mut child = guest(&[], "sleep 1000").spawn().unwrap();
    while qemu_of(&child).is_none() {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(200));
    }
    child
}

/// Gives `disturb` the ids of cxemu and QEMU, and checks that their processes and folder go away.
fn disturbed(child: Child, disturb: impl FnOnce(u32, u32)) -> Output {
    let qemu = qemu_of(&child).unwrap();
    let processes = descendants(child.id());
    let scratch = std::fs::read_link(format!("/proc/{qemu}/cwd")).unwrap();
    assert!(scratch.join("initramfs").exists());
    disturb(child.id(), qemu);
    let output = child.wait_with_output().unwrap();
    assert_gone(&processes);
    if output.status.signal() == Some(Signal::KILL.as_raw()) {
        // It had no chance to tidy up, so the next run does.
        guest(&["--timeout", "0.01"], "true").output().unwrap();
    }
    assert!(!scratch.exists());
    output
}

#[test]
fn a_frozen_guest_gives_124() {
    let output = disturbed(running(&["--hang-timeout", "4"]), |_, qemu| send(qemu, Signal::STOP));
    assert_ends(&output, 124, &["the guest hung"]);
}

#[test]
fn the_death_of_qemu_gives_125() {
    let output = disturbed(booting(), |_, qemu| send(qemu, Signal::KILL));
    assert_ends(&output, 125, &["QEMU failed", "SIGKILL"]);
}

#[test]
fn ctrl_c_stops_the_guest() {
    let output = disturbed(running(&[]), |cxemu, _| send(cxemu, Signal::INT));
    assert_eq!(output.status.signal(), Some(Signal::INT.as_raw()));
    assert!(text(&output.stderr).contains("interrupted by SIGINT"));
}

#[test]
fn qemu_dies_with_a_killed_cxemu() {
    let output = disturbed(booting(), |cxemu, _| send(cxemu, Signal::KILL));
    assert_eq!(output.status.signal(), Some(Signal::KILL.as_raw()));
}
