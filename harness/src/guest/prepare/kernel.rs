//! Which kernel a guest runs, and fetching Debian's.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use fs_err as fs;

use super::FORMAT;
use super::debian::{Request, SUITE, UNPACK_STEPS, begin};
use super::image::STATUS;
use super::kernel_files::{Builder, EARLY_MODULES, KernelFiles};
use super::tools::Tools;
use super::tree::BuildTree;
use crate::guest::Cache;

/// Stands in for what installs a kernel on a real machine, which would be fetched for nothing.
const INSTALLERS: &str = "Package: cxemu-boot
Status: install ok installed
Architecture: all
Version: 1
Maintainer: cxemu
Description: boots the guest
Provides: kmod, linux-initramfs-tool, linux-base (= 99)

";

const MLX5_HEADERS: &str = "include/linux/mlx5";

/// Modules that most boots load. The host decompresses them once, instead of each guest.
const HOT_FOLDERS: &[&str] = &[
    "drivers/infiniband/core",
    "drivers/infiniband/hw/mlx5",
    "drivers/net/ethernet/mellanox/mlx5",
];

/// The kernel that a guest runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Kernel {
    /// The kernel of Debian's stable release.
    Stable,
    /// The kernel in backports.
    #[default]
    Latest,
    /// The kernel that was built in this folder.
    Tree(PathBuf),
}

impl Kernel {
    /// Debian's kernels, for tests that must pass on each.
    pub const ALL: [Self; 2] = [Self::Stable, Self::Latest];

    /// `stable`, `latest`, or the path of a build tree, which may start from `folder`.
    pub fn named(name: &str, folder: &Path) -> Result<Self> {
        let is_named = |kernel: &Self| kernel.to_string().eq_ignore_ascii_case(name);
        let tree = Some(folder.join(name)).filter(|tree| tree.is_dir()).map(Self::Tree);
        let kernel = Self::ALL.into_iter().find(is_named).or(tree);
        kernel.context("the kernels are `stable` and `latest`, or the folder of a build tree")
    }

    /// What `uname -r` prints in the guest. The first use of a cache decides it.
    pub fn release(&self, cache: &Cache) -> Result<String> {
        self.prepare(cache, &Tools::prepare(cache)?)?.release()
    }

    /// The folder that holds this kernel's `include/linux/mlx5/*.h`, such as `mlx5_ifc.h`.
    pub fn mlx5_headers(&self, cache: &Cache) -> Result<PathBuf> {
        if let Self::Tree(tree) = self {
            // A build outside its source has a link to it.
            return Ok(tree
                .join(if tree.join("source").exists() { "source" } else { "" })
                .join(MLX5_HEADERS));
        }
        let release = self.release(cache)?;
        let package = format!("linux-headers-{}-common", release.trim_end_matches("-amd64"));
        cache.entry(&format!("headers-{self}"), &[FORMAT, &package], |scratch, output| {
            let bar = cache.monitor.progress(&package, UNPACK_STEPS)?;
            let tree = self.request(&[&package]).unpack(cache, scratch, &bar)?;
            let headers = tree.join("usr/src").join(&package).join(MLX5_HEADERS);
            Ok(fs::rename(headers, output)?)
        })
    }

    pub(super) fn request<'a>(&self, packages: &'a [&'a str]) -> Request<'a> {
        Request { packages, backports: *self == Self::Latest, present: INSTALLERS }
    }

    /// Fails, before any preparation, for a kernel that cannot be the guest's.
    pub(in crate::guest) fn check(&self, sub_functions: bool) -> Result<()> {
        let Self::Tree(tree) = self else { return Ok(()) };
        BuildTree(tree).check(sub_functions)
    }

    pub(in crate::guest) fn prepare(&self, cache: &Cache, tools: &Tools) -> Result<KernelFiles> {
        if let Self::Tree(tree) = self {
            return BuildTree(tree).prepare(cache, tools);
        }
        let recipe = [FORMAT, SUITE, "vmlinux", &format!("{EARLY_MODULES:?} {HOT_FOLDERS:?}")];
        let build = |scratch: &Path, output: &Path| {
            let bar = cache.monitor.progress(&format!("the {self} kernel"), UNPACK_STEPS + 2)?;
            let tree = self.request(&["linux-image-amd64"]).unpack(cache, scratch, &bar)?;
            let modules = fs::read_dir(tree.join("usr/lib/modules"))?.next();
            let release = modules.context("the kernel's package has no modules")??.file_name();
            let release = release.to_string_lossy();
            let builder = Builder { cache, tools, scratch, tree: &tree, release: &release };
            let files = KernelFiles::new(output);

            begin(&bar, "decompressing");
            for folder in HOT_FOLDERS {
                builder.decompress(&builder.modules().join("kernel").join(folder))?;
            }
            builder.unpack_image(&files.image())?;
            fs::write(output.join(STATUS), tree.status()?)?;

            begin(&bar, "packing");
            // This list must not hide the base image's.
            fs::remove_dir_all(tree.join("var"))?;
            builder.finish(&files)
        };
        cache.entry(&format!("kernel-{self}"), &recipe, build).map(|entry| KernelFiles::new(&entry))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stable => f.write_str("stable"),
            Self::Latest => f.write_str("latest"),
            Self::Tree(tree) => tree.display().fmt(f),
        }
    }
}

impl FromStr for Kernel {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::named(name, Path::new(""))
    }
}
