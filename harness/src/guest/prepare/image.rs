//! The guest's root file system: a base layer, and a small one for the user's packages.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use fs_err as fs;

use super::debian::{Package, Request, SUITE, Tree, UNPACK_STEPS, begin};
use super::tools::Tools;
use super::{FORMAT, alternatives};
use crate::guest::files::files_ending;
use crate::guest::{Cache, process};

#[rustfmt::skip]
const PACKAGES: &[&str] = &[
    // A shell and what scripts expect of one.
    "base-files", "base-passwd", "bash", "bsdutils", "coreutils", "dash", "debianutils",
    "diffutils", "findutils", "grep", "gzip", "hostname", "less", "libc-bin", "mawk", "mount",
    "ncurses-base", "ncurses-bin", "procps", "sed", "tar", "util-linux",
    // Devices and networks.
    "ethtool", "iperf3", "iproute2", "iputils-ping", "kmod", "netbase", "pciutils",
    // RDMA.
    "ibverbs-providers", "ibverbs-utils", "perftest", "python3-pyverbs", "rdma-core",
    "rdmacm-utils",
];

/// Links that maintainer scripts would have made, as (link, target).
const LINKS: &[(&str, &str)] = &[
    ("usr/bin/awk", "mawk"),
    ("usr/bin/pager", "less"),
    ("usr/bin/which", "which.debianutils"),
    ("etc/mtab", "../proc/self/mounts"),
];

/// Files that maintainer scripts would have copied, as (copy, original).
const COPIES: &[(&str, &str)] = &[
    ("etc/passwd", "usr/share/base-passwd/passwd.master"),
    ("etc/group", "usr/share/base-passwd/group.master"),
    ("etc/profile", "usr/share/base-files/profile"),
    ("etc/nsswitch.conf", "usr/share/libc-bin/nsswitch.conf"),
];

/// Debian ships the pyverbs test suite as documentation, partly compressed.
const PYVERBS_TESTS: &str = "usr/share/doc/rdma-core/tests";

/// The file in a cache entry that holds its layer of the root file system.
pub const LAYER: &str = "layer.erofs";
/// The file in a cache entry that lists its packages and their versions.
pub const STATUS: &str = "status";

/// The layers for a guest with these extra packages, lowest first.
pub fn layers(cache: &Cache, tools: &Tools, extra: &[Package]) -> Result<Vec<PathBuf>> {
    let base = base(cache, tools)?;
    let mut layers = vec![base.join(LAYER)];
    if !extra.is_empty() {
        layers.push(additions(cache, tools, &base, extra)?.join(LAYER));
    }
    Ok(layers)
}

fn base(cache: &Cache, tools: &Tools) -> Result<PathBuf> {
    let recipe = [FORMAT, SUITE, &format!("{PACKAGES:?} {LINKS:?} {COPIES:?}")];
    cache.entry("image", &recipe, |scratch, output| {
        let bar = cache.monitor.progress("the guest image", UNPACK_STEPS + 2)?;
        let request = Request { packages: PACKAGES, ..Request::default() };
        let tree = request.unpack(cache, scratch, &bar)?;
        for (link, target) in LINKS {
            symlink(target, tree.join(link))?;
        }
        for (copy, original) in COPIES {
            fs::copy(tree.join(original), tree.join(copy))?;
        }
        let mut gunzip = Command::new(tools.busybox());
        gunzip.arg("gunzip").args(files_ending(&tree.join(PYVERBS_TESTS), ".gz")?);
        process::run("gunzip", gunzip, &cache.monitor)?;

        begin(&bar, "compiling Python's modules");
        compile_python(cache, &tree)?;
        begin(&bar, "packing");
        fs::write(output.join(STATUS), tree.status()?)?;
        tools.pack(&tree, &output.join(LAYER), &cache.monitor)
    })
}

/// Without byte code, each start of Python would cost an emulated CPU several seconds.
fn compile_python(cache: &Cache, tree: &Tree) -> Result<()> {
    let version = fs::read_link(tree.join("usr/bin/python3"))?;
    let mut python = tree.command("usr/bin/python3");
    python
        .env("PYTHONHOME", tree.join("usr"))
        .args(["-B", "-P", "-m", "compileall", "-q", "-p", "/", "-s"])
        .arg(&tree.0)
        .arg(tree.join("usr/lib").join(version))
        .args([tree.join("usr/lib/python3"), tree.join(PYVERBS_TESTS)]);
    process::run("python3", python, &cache.monitor).map(drop)
}

fn additions(cache: &Cache, tools: &Tools, base: &Path, extra: &[Package]) -> Result<PathBuf> {
    let mut names: Vec<&str> = extra.iter().map(Package::as_str).collect();
    names.sort_unstable();
    names.dedup();
    let present = fs::read_to_string(base.join(STATUS))?;
    let list = names.join(", ");
    cache.entry("packages", &[FORMAT, &present, &list, "alternatives"], |scratch, output| {
        let bar = cache.monitor.progress(&list, UNPACK_STEPS + 1)?;
        let request = Request { packages: &names, present: &present, backports: false };
        let tree = request.unpack(cache, scratch, &bar)?;
        alternatives::link(&tree, &String::from_utf8_lossy(&fs::read(scratch.join("postinst"))?))?;
        begin(&bar, "packing");
        fs::write(output.join(STATUS), tree.status()?)?;
        tools.pack(&tree, &output.join(LAYER), &cache.monitor)
    })
}
