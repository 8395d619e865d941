//! The programs that build images. They come from Debian too, so the host needs none of them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::FORMAT;
use super::debian::{Request, SUITE, Tree};
use crate::guest::{Cache, Monitor, process};

const PACKAGES: &[&str] = &["busybox-static", "erofs-utils", "kmod", "zstd"];

pub struct Tools(Tree);

impl Tools {
    pub fn prepare(cache: &Cache) -> Result<Self> {
        let request = Request { packages: PACKAGES, ..Request::default() };
        let recipe = [FORMAT, SUITE, &PACKAGES.join(",")];
        request.cached(cache, "tools", &recipe, "the image tools").map(Self)
    }

    /// A static BusyBox, which runs on the host and in the guest alike.
    pub fn busybox(&self) -> PathBuf {
        self.0.join("usr/bin/busybox")
    }

    pub fn command(&self, program: &str) -> Command {
        self.0.command(program)
    }

    /// Packs `tree` into a read-only file system in which root owns everything.
    pub fn pack(&self, tree: &Tree, image: &Path, monitor: &Monitor) -> Result<()> {
        let mut mkfs = self.command("usr/bin/mkfs.erofs");
        mkfs.args(["--quiet", "--all-root", "-b4096", "-x-1"]).arg(image).arg(&tree.0);
        process::run("mkfs.erofs", mkfs, monitor).map(drop)
    }
}
