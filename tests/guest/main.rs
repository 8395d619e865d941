//! The stock drivers and tools in real guests. Each test is one boot, which runs some of the
//! Python modules in `checks/`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

/// A guest and its cards keep two cores busy, so guests take turns.
static MACHINE: Mutex<()> = Mutex::new(());

/// Runs `python3 ARGUMENTS` in a guest. Its status also tells of a kernel oops or `WARN`.
fn python(kernel: &str, options: &[&str], arguments: &[&str]) {
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let output = Command::new(env!("CARGO_BIN_EXE_cxemu"))
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guest/checks"))
        .args(["run", "--kernel", kernel, "--timeout", "1200"])
        .args(options)
        .args(["--", "python3", "-X", "pycache_prefix=/run/pycache"])
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    print!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    assert_eq!(output.status.code(), Some(0));
}

fn checks(kernel: &str, options: &[&str], modules: &[&str]) {
    python(kernel, options, &[&["-m", "unittest", "--verbose", "--durations=5"], modules].concat());
}

macro_rules! on_both_kernels {
    ($($test:ident),*) => {
        on_both_kernels!(stable: $($test),*);
        on_both_kernels!(latest: $($test),*);
    };
    ($kernel:ident: $($test:ident),*) => {
        mod $kernel {$(
            #[test]
            fn $test() {
                super::$test(stringify!($kernel));
            }
        )*}
    };
}

on_both_kernels!(drivers_and_tools, pyverbs_suite);

fn drivers_and_tools(kernel: &str) {
    // `reload` is last, since it also checks the log that the others leave.
    let modules = ["probe", "data", "network", "programs", "perftest", "nvme", "reload"];
    checks(kernel, &["--cards", "2"], &modules);
}

fn pyverbs_suite(kernel: &str) {
    python(kernel, &[], &["pyverbs_suite.py"]);
}
