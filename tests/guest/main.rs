//! The stock drivers and tools in real guests. Each test is one boot, which runs some of the
//! Python modules in `checks/`, or some of the gallery's recipes.

mod campaigns;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod neighbours;
mod soak;
mod survival;

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::OnceLock;

use cxemu_counters::table::{Trigger, entries};

use common::{command, text};

/// Runs cxemu in the source's folder. Returns its status and both of its outputs.
fn outcome(arguments: &[&str]) -> (Option<i32>, String) {
    status_and_output(command(arguments).current_dir(env!("CARGO_MANIFEST_DIR")))
}

fn status_and_output(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    let text = text(&[output.stdout, output.stderr].concat());
    print!("{text}");
    (output.status.code(), text)
}

/// Runs cxemu to success, and returns its output.
fn cxemu(arguments: &[&str]) -> String {
    let (status, text) = outcome(arguments);
    assert_eq!(status, Some(0));
    text
}

/// Runs `python3 ARGUMENTS` in a guest. Its status also tells of a kernel oops or `WARN`.
fn python(kernel: &str, options: &[&str], arguments: &[&str]) -> String {
    let run = ["run", "--kernel", kernel, "--timeout", "1200"];
    cxemu(&[&run[..], options, &["--", "tests/guest/python"], arguments].concat())
}

fn checks(kernel: &str, options: &[&str], modules: &[&str]) -> String {
    python(kernel, options, &[&["-m", "unittest", "--verbose", "--durations=5"], modules].concat())
}

/// An attribute before a test is for its run on the stable kernel.
macro_rules! on_both_kernels {
    ($($(#[$attribute:meta])* $test:ident),*) => {$(
        mod $test {
            #[test]
            $(#[$attribute])*
            fn stable() {
                super::$test("stable");
            }

            #[test]
            fn latest() {
                super::$test("latest");
            }
        }
    )*};
}

// Tests start in the order of their names, so the longest have names that come early.
on_both_kernels!(
    gallery,
    drivers_and_tools,
    #[ignore = "long: run with --include-ignored"]
    counters_and_back_ends,
    #[ignore = "long: run with --include-ignored"]
    api_suite_of_pyverbs,
    #[ignore = "long: run with --include-ignored"]
    incast
);

/// The output of the whole gallery on the stock driver, which two tests need.
fn stock_recipes(kernel: &str) -> &'static str {
    static OUTPUTS: [OnceLock<String>; 2] = [OnceLock::new(), OnceLock::new()];
    let run = || cxemu(&["gallery", "--stock", "--verbose", "--jobs=1", "--kernel", kernel]);
    OUTPUTS[usize::from(kernel == "latest")].get_or_init(run)
}

fn gallery(kernel: &str) {
    assert!(stock_recipes(kernel).matches("  passes  ").count() >= 9);
}

/// These two share most of one build of `mlx5_ib`.
#[test]
fn bugs_are_put_back_and_caught() {
    let table = cxemu(&["gallery", "--broken", "--jobs=1", "failed-bind", "retries-exceeded"]);
    assert_eq!(table.matches("  caught: ").count(), 2);
}

// One is slow and the other rebuilds the drivers, so only the latest kernel runs them.
#[test]
#[ignore = "long: run with --include-ignored"]
fn many_representors() {
    checks("latest", &["--vfs", "300"], &["many_representors"]);
}

#[test]
#[ignore = "long: run with --include-ignored"]
fn sub_functions() {
    checks("latest", &["--sfs", "2"], &["sub_functions"]);
}

fn drivers_and_tools(kernel: &str) {
    // `reload` also checks the log that the others leave, and `namespaces` undoes the set-up.
    let modules = [
        "probe",
        "ethernet",
        "ethernet_traffic",
        "data",
        "network",
        "programs",
        "memory",
        "devx",
        "reload",
        "namespaces",
    ];
    let long: &[_] = if kernel == "latest" { &["perftest", "nvme"] } else { &[] };
    checks(kernel, &["--cards", "2"], &[&modules[..6], long, &modules[6..]].concat());
}

#[test]
#[ignore = "long: run with --include-ignored"]
fn perftest_and_nvme_on_the_stable_kernel() {
    checks("stable", &["--cards", "2"], &["perftest", "nvme"]);
}

fn api_suite_of_pyverbs(kernel: &str) {
    // The tests of tunnels run only where devlink shows an e-switch.
    let card = if kernel == "stable" { "--vfs=0" } else { "--cards=1" };
    python(kernel, &["--cpus=1", card, "--package=python3-scapy"], &["pyverbs_suite.py"]);
}

#[test]
#[ignore = "long: run with --include-ignored"]
fn ucx_open_mpi_and_dpdk() {
    let packages = ["ucx-utils", "openmpi-bin", "python3-mpi4py", "dpdk-dev"];
    let packages = packages.map(|name| ["--package", name]);
    checks("latest", &[&["--cards=2"], packages.as_flattened()].concat(), &["ucx", "dpdk"]);
}

fn counters_and_back_ends(kernel: &str) {
    let packages = ["prometheus-node-exporter", "tcc", "libc6-dev", "libibverbs-dev"];
    let packages = packages.map(|name| ["--package", name]);
    let options =
        [&["--cpus=1", "--cards", "2", "--plain-nic", "--seed", "1"], packages.as_flattened()]
            .concat();
    let counting = ["q_counters", "port_counters", "handmade_frames", "monitoring"];
    // These need the ordinary NIC too. They are last, since `soft_roce` moves the netdevs.
    let back_ends = ["tap", "soft_roce"];
    let output = checks(kernel, &options, &[&counting[..], &back_ends].concat());
    let output = output + stock_recipes(kernel);
    let names = |label| -> BTreeSet<&str> {
        let lists = output.lines().filter_map(|line| line.strip_prefix(label));
        lists.flat_map(str::split_whitespace).collect()
    };
    let (listed, moved) = (names("listed: "), names("moved: "));

    let newer_than_stable =
        |name: &str| name.starts_with("rdma_") || name == "total_success_recovery_phy";
    let entries =
        entries().iter().filter(|entry| kernel == "latest" || !newer_than_stable(&entry.name));
    let (mut unlisted, mut unmoved) = (Vec::new(), Vec::new());
    for entry in entries {
        let name = entry.name.as_str();
        // The driver lists a priority's pause counters only while it has PFC on.
        let needs_pfc = name.contains("_prio") && name.contains("_pause");
        if !(listed.contains(name) || moved.contains(name) || needs_pfc) {
            unlisted.push(name);
        }
        // No program in a guest can send these frames, so the port's own tests move their counters.
        if matches!(entry.row.trigger, Trigger::By(how) if !how.contains("`Card::receive`"))
            && !moved.contains(name)
        {
            unmoved.push(name);
        }
    }
    assert_eq!((unlisted, unmoved), (vec![], vec![]));
}

fn incast(kernel: &str) {
    checks(kernel, &["--cpus=1", "--scenario", "tests/guest/checks/incast.toml"], &["incast"]);
}

#[test]
#[ignore = "long: run with --include-ignored"]
fn lag() {
    // Or Linux 6.12 takes seconds to free the cached keys of each RDMA device that it removes.
    let options = "--cards=2 --ports=2 --independent-ports --kernel-arg=mlx5_core.prof_sel=1";
    for (kernel, tests) in [("stable", "lag.Lag.test_active_backup"), ("latest", "lag")] {
        checks(kernel, &Vec::from_iter(options.split(' ')), &[tests]);
    }
}
