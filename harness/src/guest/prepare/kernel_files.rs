//! A kernel as the cache holds it, whether it is Debian's or the user's.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use fs_err as fs;

use super::bzimage;
use super::debian::Tree;
use super::image::{LAYER, STATUS};
use super::tools::Tools;
use crate::guest::files::files_ending;
use crate::guest::{Cache, process};

/// What the initramfs needs to reach the root file system and the host.
pub const EARLY_MODULES: &[&str] =
    &["virtio_pci", "virtio_blk", "virtio_console", "erofs", "overlay", "9pnet_virtio", "9p"];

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
    pub fn unpack_image(&self, vmlinux: &Path) -> Result<()> {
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

    pub fn decompress(&self, folder: &Path) -> Result<()> {
        let compressed = files_ending(folder, ".ko.xz")?;
        if compressed.is_empty() {
            return Ok(());
        }
        let mut unxz = Command::new(self.tools.busybox());
        unxz.arg("unxz").args(compressed);
        process::run("unxz", unxz, &self.cache.monitor).map(drop)
    }
}
