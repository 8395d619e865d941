//! What the stock drivers do with each kind of fault.

use crate::outcome;

fn faults(kernel: &str, first: &[&str], last: &[&str]) {
    let tests =
        ["command_faults", "queue_faults", "health_faults.Complaints", "health_faults.Recovery"];
    let run = ["run", "--kernel", kernel, "--timeout", "600"];
    let scenario = ["--scenario", "tests/guest/checks/faults.toml", "--", "tests/guest/python"];
    let unittest = ["-m", "unittest", "--verbose", "--failfast", "health_faults.Start"];
    let (status, text) = outcome(
        &[&run[..], &scenario, &unittest, first, &tests, &["health_faults.Unloading"], last]
            .concat(),
    );
    // The checks passed, and each has seen that its only `WARN` is the one that it expects.
    assert_eq!(status, Some(123));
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
