//! Each way in which a run can go wrong has its status and its message, and leaves nothing.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Output};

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
fn a_warn_gives_123_even_with_a_silent_console() {
    // Bit 9 is the mark that a WARN leaves.
    let script = "dmesg --console-off; echo 512 > /proc/sys/kernel/tainted";
    assert_ends(&guest(&[], script).output().unwrap(), 123, &["WARN"]);
}

#[test]
fn a_failed_command_keeps_its_status_beside_kernel_trouble() {
    let script = "echo '<1>BUG: made up by a test' > /dev/kmsg; exit 3";
    assert_ends(&guest(&[], script).output().unwrap(), 3, &["oops", "made up by a test"]);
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

/// Disturbs a running guest, and checks that its processes and its folder go away.
fn disturbed(options: &[&str], disturb: impl FnOnce(&Child)) -> Output {
    let (child, _) = start(guest(options, "echo running; sleep 1000"));
    let processes = descendants(child.id());
    let scratch = std::fs::read_link(format!("/proc/{}/cwd", qemu_of(&child))).unwrap();
    assert!(scratch.join("initramfs").exists());
    disturb(&child);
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
    let output = disturbed(&["--hang-timeout", "4"], |cxemu| send(qemu_of(cxemu), Signal::STOP));
    assert_ends(&output, 124, &["the guest hung"]);
}

#[test]
fn the_death_of_qemu_gives_125() {
    let output = disturbed(&[], |cxemu| send(qemu_of(cxemu), Signal::KILL));
    assert_ends(&output, 125, &["QEMU failed", "SIGKILL"]);
}

#[test]
fn ctrl_c_stops_the_guest() {
    let output = disturbed(&[], |cxemu| send(cxemu.id(), Signal::INT));
    assert_eq!(output.status.signal(), Some(Signal::INT.as_raw()));
    assert!(text(&output.stderr).contains("interrupted by SIGINT"));
}

#[test]
fn qemu_dies_with_a_killed_cxemu() {
    let output = disturbed(&[], |cxemu| send(cxemu.id(), Signal::KILL));
    assert_eq!(output.status.signal(), Some(Signal::KILL.as_raw()));
}
