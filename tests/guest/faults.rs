//! What the stock drivers do with each kind of fault.

use std::process::{Command, Stdio};

fn faults(kernel: &str, first: &[&str], last: &[&str]) {
    let tests =
        ["command_faults", "queue_faults", "health_faults.Complaints", "health_faults.Recovery"];
    let output = Command::new(env!("CARGO_BIN_EXE_cxemu"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["run", "--kernel", kernel, "--timeout", "600"])
        .args(["--scenario", "tests/guest/checks/faults.toml", "--", "tests/guest/python"])
        .args(["-m", "unittest", "--verbose", "--failfast", "health_faults.Start"])
        .args([first, &tests, &["health_faults.Unloading"], last].concat())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    print!("{text}");
    // The checks passed, and each has seen that its only `WARN` is the one that it expects.
    assert_eq!(output.status.code(), Some(123));
    assert!(text.contains("\nOK\n") && !text.contains("cxemu: finding:"));
}

#[test]
fn latest() {
    faults(
        "latest",
        &["health_faults.StuckBoot.test_begin"],
        &["health_faults.StuckBoot.test_end"],
    );
}

#[test]
#[ignore = "long: run with --include-ignored"]
fn stable() {
    faults("stable", &[], &[]);
}
