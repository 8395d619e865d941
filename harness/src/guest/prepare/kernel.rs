//! The guest's kernel: the image, the modules and the headers.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result};
use fs_err as fs;

use super::debian::{Request, SUITE, Tree, UNPACK_STEPS, begin};
use super::image::{LAYER, STATUS};
use super::tools::Tools;
use super::tree::BuildTree;
use super::{FORMAT, bzimage};
use crate::guest::files::files_ending;
use crate::guest::{Cache, process};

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

/// What the initramfs needs to reach the root file system and the host.
const EARLY_MODULES: &[&str] =
    &["virtio_pci", "virtio_blk", "virtio_console", "erofs", "overlay", "9pnet_virtio", "9p"];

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
        cache.entry(&format!("kernel-{self}"), &recipe, build).map(KernelFiles)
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

/// A prepared kernel.
pub struct KernelFiles(PathBuf);

impl KernelFiles {
    pub fn new(folder: &Path) -> Self {
        Self(folder.to_owned())
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The packages of one of Debian's kernels, as dpkg lists them.
    pub fn status(&self) -> Result<String> {
        Ok(fs::read_to_string(self.0.join(STATUS))?)
    }

    pub fn release(&self) -> Result<String> {
        Ok(fs::read_to_string(self.0.join("release"))?)
    }

    pub fn image(&self) -> PathBuf {
        self.0.join("vmlinux")
    }

    /// The layer of the root file system that holds all modules.
    pub fn layer(&self) -> PathBuf {
        self.0.join(LAYER)
    }

    /// A folder of the initramfs's modules, whose names sort in loading order.
    pub fn early_modules(&self) -> PathBuf {
        self.0.join("early-modules")
    }
}

/// Does for an unpacked kernel what its maintainer scripts would.
pub(super) struct Builder<'a> {
    pub cache: &'a Cache,
    pub tools: &'a Tools,
    pub scratch: &'a Path,
    pub tree: &'a Tree,
    pub release: &'a str,
}

impl Builder<'_> {
    /// Makes all of `files` but the image.
    pub fn finish(&self, files: &KernelFiles) -> Result<()> {
        self.index_modules()?;
        self.copy_early_modules(&files.early_modules())?;
        fs::write(files.0.join("release"), self.release)?;
        self.tools.pack(self.tree, &files.layer(), &self.cache.monitor)
    }

    pub fn modules(&self) -> PathBuf {
        self.tree.join("usr/lib/modules").join(self.release)
    }

    /// QEMU boots the bare ELF file too, which spares an emulated CPU two seconds of unpacking.
    fn unpack_image(&self, vmlinux: &Path) -> Result<()> {
        let in_boot = self.tree.join(format!("boot/vmlinuz-{}", self.release));
        let places = [self.modules().join("vmlinuz"), in_boot];
        let path = places.iter().find(|path| path.is_file());
        let path = path.context("the kernel's packages hold no vmlinuz")?;
        let image = fs::read(path)?;
        let payload = bzimage::payload(&image).context("the kernel's vmlinuz is no bzImage")?;
        let compressed = self.scratch.join("vmlinux.zst");
        fs::write(&compressed, payload)?;
        fs::remove_file(path)?;
        let mut zstd = self.tools.command("usr/bin/zstd");
        zstd.arg("--decompress").arg(compressed).arg("-o").arg(vmlinux);
        process::run("zstd", zstd, &self.cache.monitor).map(drop)
    }

    fn index_modules(&self) -> Result<()> {
        let mut depmod = self.tools.command("usr/sbin/depmod");
        depmod.args(["--config", "/dev/null", "--basedir"]).arg(&self.tree.0).arg(self.release);
        process::run("depmod", depmod, &self.cache.monitor).map(drop)
    }

    fn copy_early_modules(&self, folder: &Path) -> Result<()> {
        let mut modprobe = self.tools.command("usr/sbin/modprobe");
        modprobe.args(["--config", "/dev/null", "--set-version", self.release, "--dirname"]);
        modprobe.arg(&self.tree.0).args(["--show-depends", "--all"]).args(EARLY_MODULES);
        let plan = process::run("modprobe", modprobe, &self.cache.monitor)?;

        fs::create_dir(folder)?;
        let mut copied = Vec::new();
        let below = format!("/{}/kernel/", self.release);
        for (_, module) in plan.iter().filter_map(|line| line.rsplit_once(&below)) {
            // The host's own kernel command line may add parameters.
            let module = module.split(' ').next().unwrap_or(module);
            if !copied.contains(&module) {
                let name = format!("{:02}-{}", copied.len(), module.replace('/', "-"));
                fs::copy(self.modules().join("kernel").join(module), folder.join(name))?;
                copied.push(module);
            }
        }
        self.decompress(folder)
    }

    fn decompress(&self, folder: &Path) -> Result<()> {
        let compressed = files_ending(folder, ".ko.xz")?;
        if compressed.is_empty() {
            return Ok(());
        }
        let mut unxz = Command::new(self.tools.busybox());
        unxz.arg("unxz").args(compressed);
        process::run("unxz", unxz, &self.cache.monitor).map(drop)
    }
}
