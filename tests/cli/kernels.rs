//! Driver patches, and a kernel of the user's own.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{assert_ends, cxemu, guest, text};

const FILE: &str = "drivers/infiniband/hw/mlx5/qos.c";

/// Adds `line` after the first line of `file`.
fn insertion(file: &str, line: &str) -> String {
    format!("--- a/{file}\n+++ b/{file}\n@@ -1,0 +2 @@\n+{line}\n")
}

#[test]
fn patches_apply_in_order_and_are_compiled_once() {
    let folder = TempDir::new().unwrap();
    let write = |name, content: &str| fs::write(folder.path().join(name), content).unwrap();
    // The random name keeps an earlier run's modules out of it.
    let mark = folder.path().file_name().unwrap().to_str().unwrap();
    let first = insertion(FILE, &format!("static const char MARK[] = \"{mark}\";"));
    let mail = format!(
        "From {:040} Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Mark\n\n---\n\
         diff --git a/{FILE} b/{FILE}\nindex 1111111..2222222 100644\n{first}-- \n2.47.0\n\n",
        0
    );
    write("first one.patch", &format!("\u{feff}{}", mail.replace('\n', "\r\n")));
    write("run.toml", "driver_patches = ['first one.patch']");
    let second = format!(
        "--- a/{FILE}\n+++ b/{FILE}\n@@ -2 +2,2 @@\n-static const char MARK[] = \"{mark}\";\n\
         +#include <linux/module.h>\n+MODULE_VERSION(\"{mark}\");\n"
    );
    write("second.patch", &second);

    let run = |timeout| {
        let mut run = cxemu(&["run", "--cpus=1", "--scenario=run.toml", timeout]);
        run.args(["--driver-patch=second.patch", "--", "cat", "/sys/module/mlx5_ib/version"]);
        run.arg("/sys/class/infiniband/mlx5_0/ports/1/state").current_dir(&folder).output().unwrap()
    };
    let output = run("--timeout=300");
    assert_ends(&output, 0, &["compiling drivers/infiniband/hw/mlx5\n"]);
    assert_eq!(text(&output.stdout), format!("{mark}\n4: ACTIVE\n"));
    let again = run("--timeout=0.01");
    assert_ends(&again, 124, &[]);
    assert!(!text(&again.stderr).contains("compiling"));
}

#[test]
fn a_bad_patch_gives_125_with_the_tools_message() {
    let folder = TempDir::new().unwrap();
    let stale = format!("--- a/{FILE}\n+++ b/{FILE}\n@@ -1 +1 @@\n-not there\n+new\n");
    let outside = "--- /dev/null\n+++ b/mm/new.c\n@@ -0,0 +1 @@\n+int x;\n";
    for (patch, causes) in [
        (stale, ["bad.patch does not apply", "Hunk #1 FAILED"]),
        (insertion("mm/slub.c", "x"), ["can't find file to patch", "include/rdma"]),
        (outside.into(), ["mm/new.c is no part of the drivers", "include/rdma"]),
        ("Dear maintainers\n".into(), ["bad.patch does not apply", "Only garbage"]),
        (String::new(), ["bad.patch does not apply", "changes nothing"]),
        ("-\0-\0-\0".into(), ["bad.patch", "UTF-16"]),
        (insertion(FILE, "#error on purpose"), ["do not compile", "qos.c:2:2: error: #error on"]),
    ] {
        fs::write(folder.path().join("bad.patch"), patch).unwrap();
        let mut run = guest(&["--driver-patch", "bad.patch"], "true");
        assert_ends(&run.current_dir(&folder).output().unwrap(), 125, &causes);
    }
    let absent = guest(&["--driver-patch", "absent.patch"], "true").output().unwrap();
    assert_ends(&absent, 125, &["absent.patch", "No such file"]);
}

#[test]
fn a_build_tree_is_checked_packed_again_when_it_changes_and_booted() {
    let folder = TempDir::with_prefix("my kernel ").unwrap();
    let shell = |script: &str| {
        let output = Command::new("bash").args(["-euc", script]).current_dir(&folder).output();
        assert_ends(&output.unwrap(), 0, &[]);
    };
    let run = |options: &[&str]| {
        let mut run = cxemu(&["run", "--cpus=1", "--kernel=tree"]);
        let script = "uname -r; cat /sys/class/infiniband/*/ports/1/state; modprobe dummy";
        run.args(options).args(["--", "sh", "-ec", script]).current_dir(&folder).output().unwrap()
    };
    shell("mkdir tree");
    assert_ends(&run(&[]), 125, &["no built x86 kernel", ".config"]);

    shell(include_str!("build-tree.sh"));
    shell("sed -i.whole -e '/^CONFIG_9P_FS=/d' -e 's/^CONFIG_MLX5_CORE_EN=y/# &/' tree/.config");
    assert_ends(&run(&[]), 125, &["lacks CONFIG_9P_FS, CONFIG_MLX5_CORE_EN\n"]);
    shell("mv tree/.config.whole tree/.config");
    assert_ends(&run(&["--sfs=1"]), 125, &["lacks CONFIG_MLX5_SF, CONFIG_MLX5_SF_MANAGER\n"]);
    assert_ends(&run(&["--driver-patch=x"]), 125, &["patch and build tree yourself"]);

    let packs = || {
        let output = run(&["--timeout=0.01"]);
        assert_ends(&output, 124, &[]);
        text(&output.stderr).contains("packing the kernel")
    };
    assert_eq!([packs(), packs()], [true, false]);
    shell("echo drivers/net/dummy.o >> tree/modules.order");
    let output = run(&["--timeout=300"]);
    assert_ends(&output, 0, &["packing the kernel"]);
    let release = fs::read_to_string(folder.path().join("tree/include/config/kernel.release"));
    assert_eq!(text(&output.stdout), release.unwrap() + "4: ACTIVE\n");
}
