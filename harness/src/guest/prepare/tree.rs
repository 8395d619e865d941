//! A kernel that the user has built.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use super::FORMAT;
use super::config::Config;
use super::debian::{Request, SUITE, Tree};
use super::driver::SUB_FUNCTION_OPTIONS;
use super::kernel_files::{Builder, KernelFiles};
use super::tools::Tools;
use crate::guest::cache::digest;
use crate::guest::{Cache, process};

const IMAGE: &str = "arch/x86/boot/bzImage";
const RELEASE: &str = "include/config/kernel.release";
/// What `depmod` reads besides the modules. A kernel without modules has no `modules.order`.
const LISTS: [&str; 3] = ["modules.order", "modules.builtin", "modules.builtin.modinfo"];

#[rustfmt::skip]
const NEEDED_OPTIONS: &[&str] = &[
    // The boot.
    "X86_64", "BLK_DEV_INITRD", "BINFMT_ELF", "BINFMT_SCRIPT", "SERIAL_8250_CONSOLE", "PCI",
    "PCI_MSI", "VIRTIO_PCI", "VIRTIO_BLK", "VIRTIO_CONSOLE",
    // The file systems.
    "EROFS_FS", "OVERLAY_FS", "NET_9P", "NET_9P_VIRTIO", "9P_FS", "DEVTMPFS", "PROC_FS",
    "PROC_SYSCTL", "SYSFS", "TMPFS", "UNIX98_PTYS", "DEBUG_FS", "CONFIGFS_FS", "CGROUPS",
    // The cards.
    "INET", "NET_NS", "MLX5_CORE", "MLX5_CORE_EN", "MLX5_INFINIBAND", "INFINIBAND_USER_ACCESS",
    "INFINIBAND_USER_MAD", "INFINIBAND_ADDR_TRANS",
];

/// The folder in which `make` left a kernel.
pub struct BuildTree<'a>(pub &'a Path);

impl BuildTree<'_> {
    /// Fails unless the kernel can be a guest.
    pub fn check(&self, sub_functions: bool) -> Result<()> {
        let tree = self.0.display();
        for file in [".config", RELEASE, IMAGE] {
            ensure!(self.0.join(file).is_file(), "{tree} is no built x86 kernel: it has no {file}");
        }
        let config = Config::read(self.0)?;
        let more = SUB_FUNCTION_OPTIONS.iter().filter(|_| sub_functions);
        let missing = NEEDED_OPTIONS.iter().chain(more).filter(|option| !config.has(option));
        let missing: Vec<_> = missing.map(|option| format!("CONFIG_{option}")).collect();
        ensure!(missing.is_empty(), "the kernel in {tree} lacks {}", missing.join(", "));
        ensure!(
            !config.has("MODULE_SIG_FORCE"),
            "the kernel in {tree} has CONFIG_MODULE_SIG_FORCE, and a build tree's modules are unsigned"
        );
        Ok(())
    }

    /// Packs the kernel, unless none of its files has changed since the last time.
    pub fn prepare(&self, cache: &Cache, tools: &Tools) -> Result<KernelFiles> {
        let root = fs::canonicalize(self.0)?;
        let config = Config::read(&root)?;
        let modules = if config.has("MODULES") { self.modules()? } else { Vec::new() };
        let lists = LISTS.into_iter().filter(|list| root.join(list).exists());
        let others = [IMAGE, RELEASE].into_iter().chain(lists.clone()).map(Path::new);
        let mut stamps = String::new();
        for file in others.chain(modules.iter().map(PathBuf::as_path)) {
            let found =
                fs::metadata(root.join(file)).context("the kernel's build is unfinished")?;
            stamps += &format!("{:?}", (file, found.size(), found.ctime(), found.ctime_nsec()));
        }

        let name = format!("tree-{}", digest(&[&root.to_string_lossy()]));
        let entry = cache.entry(&name, &[FORMAT, &stamps], |scratch, output| {
            let binutils = config.has("DEBUG_INFO").then(|| binutils(cache)).transpose()?;
            cache.monitor.say(format_args!("packing the kernel in {}", root.display()));
            let release = fs::read_to_string(root.join(RELEASE))?;
            let release = release.trim();
            ensure!(!release.contains('/'), "{RELEASE} holds no release");
            let tree = Tree(scratch.join("tree"));
            let builder = Builder { cache, tools, scratch, tree: &tree, release };
            let installed = builder.modules();
            fs::create_dir_all(installed.join("kernel"))?;
            symlink("usr/lib", tree.join("lib"))?;
            for list in lists {
                fs::copy(root.join(list), installed.join(list))?;
            }
            for module in &modules {
                let copy = installed.join("kernel").join(module);
                fs::create_dir_all(copy.with_file_name(""))?;
                if let Some(binutils) = &binutils {
                    let mut strip = binutils.command("usr/bin/strip");
                    strip.args(["--strip-debug", "-o"]).arg(copy).arg(root.join(module));
                    process::run("strip", strip, &cache.monitor)?;
                } else {
                    fs::copy(root.join(module), copy)?;
                }
            }
            let files = KernelFiles::new(output);
            fs::copy(root.join(IMAGE), files.image())?;
            builder.finish(&files)
        })?;
        cache.remove_others(&name, &entry)?;
        Ok(KernelFiles::new(&entry))
    }

    fn modules(&self) -> Result<Vec<PathBuf>> {
        let order = fs::read_to_string(self.0.join("modules.order"));
        let order = order.context("the kernel's modules are not built: run `make modules`")?;
        let module = |line: &str| {
            let is_inside = !line.starts_with('/') && !line.contains("..");
            ensure!(is_inside, "modules.order names {line}, which is outside the tree");
            Ok(Path::new(line).with_extension("ko"))
        };
        order.lines().map(module).collect()
    }
}

/// Debugging information makes modules ten times as large, and the guest has no use for it.
fn binutils(cache: &Cache) -> Result<Tree> {
    let request = Request { packages: &["binutils"], ..Request::default() };
    request.cached(cache, "binutils", &[FORMAT, SUITE], "binutils")
}
