//! `cxemu ctl` and fault rules, from the guest and from the host.

use std::io::Write;
use std::process::Stdio;

use cxemu_harness::guest::Kernel;
use tempfile::TempDir;

use crate::support::{assert_ends, cxemu, start, text};

#[test]
fn the_guest_and_the_host_control_a_card_and_a_reload_keeps_all_addresses() {
    for kernel in Kernel::ALL {
        let folder = TempDir::new().unwrap();
        let mut run = cxemu(&["run", "--kernel", &kernel.to_string(), "--timeout", "300"]);
        run.args(["--cpus=1", "--cards=3"]);
        run.args(["--control", "control", "--fault", "packet opcode=FETCH_ADD do=drop"]);
        run.args(["--", "bash", "-c", include_str!("control.sh")]);
        run.current_dir(&folder).stdin(Stdio::piped());
        let (mut guest, _ready) = start(run);

        let mut ctl = cxemu(&["ctl", "--control", "control", "counters", "set", "tx_errors_phy"]);
        let from_host = ctl.arg("0x2a").current_dir(&folder).output().unwrap();
        guest.stdin.take().unwrap().write_all(b"go on\n").unwrap();
        let output = guest.wait_with_output().unwrap();
        assert_ends(&from_host, 0, &[]);
        assert_ends(&output, 0, &["never fired: packet opcode=FETCH_ADD do=drop"]);
        assert_eq!(text(&output.stderr).matches("never fired").count(), 1);
    }
}

#[test]
fn mistakes_are_refused_with_no_boot() {
    let refused = |arguments: &[&str], causes: &[&str]| {
        let output = cxemu(arguments).env_remove("CXEMU_CONTROL").output().unwrap();
        assert_ends(&output, 125, causes);
    };
    refused(&["run", "--fault", "cmd op=ALOC_PD do=hang"], &["word 2", "`ALLOC_PD`"]);
    refused(&["run", "--fault", "cmd card=1 do=hang"], &["no card 1"]);
    refused(&["run", "--scenario", "absent.toml"], &["absent.toml", "No such file"]);
    refused(&["ctl", "counters"], &["--control"]);
    refused(&["ctl", "counters", "--control", "Cargo.toml"], &["neither a socket"]);
}

#[test]
fn a_bad_guest_setting_in_a_scenario_is_refused_with_its_file_and_key() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.toml");
    let mistakes = [
        ("kernel = 'oldest'", "run.toml: kernel"),
        ("packages = ['no such name']", "run.toml: packages"),
        ("memory = 'much'", "run.toml: memory: not a size"),
        ("timeout = -1", "run.toml: timeout: not a positive"),
        ("cpus = 0", "run.toml:1: cpus"),
    ];
    for (text, cause) in mistakes {
        std::fs::write(&file, text).unwrap();
        let output = cxemu(&["run", "--scenario"]).arg(&file).output().unwrap();
        assert_ends(&output, 125, &[cause]);
    }
}
