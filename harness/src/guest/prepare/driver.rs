//! The mlx5 and RDMA modules of Debian's kernels, rebuilt with changes.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use fs_err as fs;

use super::FORMAT;
use super::edit::Edit;
use super::kernel::Kernel;
use super::kernel_files::KernelFiles;
use super::source::{Patch, Source};
use super::toolchain::Toolchain;
use crate::guest::files::files_below;
use crate::guest::{Cache, Monitor, process};

const MLX5_CORE: &str = "drivers/net/ethernet/mellanox/mlx5/core";
const MLX5_IB: &str = "drivers/infiniband/hw/mlx5";
const RDMA_CORE: &str = "drivers/infiniband/core";

/// The folders that can be changed, each with those whose modules a change affects. `mlx5_ib`
/// records the versions of the other modules' symbols, and so follows them.
const AFFECTED: &[(&str, &[&str])] = &[
    (MLX5_IB, &[MLX5_IB]),
    (MLX5_CORE, &[MLX5_CORE, MLX5_IB]),
    (RDMA_CORE, &[RDMA_CORE, MLX5_IB]),
    ("include/linux/mlx5", &[MLX5_CORE, MLX5_IB]),
    ("include/rdma", &[RDMA_CORE, MLX5_CORE, MLX5_IB]),
    ("include/uapi/rdma", &[RDMA_CORE, MLX5_CORE, MLX5_IB]),
    ("Documentation/infiniband", &[]),
    ("Documentation/networking/device_drivers/ethernet/mellanox", &[]),
];

/// The one file outside those folders that the drivers need and the headers lack.
const FLASH_HEADER: &str = "drivers/net/ethernet/mellanox/mlxfw/mlxfw.h";

/// The options that give `mlx5_core` sub-functions.
pub(super) const SUB_FUNCTION_OPTIONS: [&str; 2] = ["MLX5_SF", "MLX5_SF_MANAGER"];

/// How the guest's drivers differ from the kernel's own. By default they do not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Driver {
    /// Patch files, applied in this order.
    pub patches: Vec<PathBuf>,
    /// Applied after the patches.
    pub edits: Vec<Edit>,
    /// Whether the drivers must support sub-functions.
    pub sub_functions: bool,
}

impl Driver {
    /// What the patches hold now.
    pub(crate) fn patch_texts(&self, kernel: &Kernel) -> Result<Vec<String>> {
        Ok(self.changes(kernel)?.texts())
    }

    /// Reads the patches, which is quick and so comes before any preparation.
    pub(in crate::guest) fn changes(&self, kernel: &Kernel) -> Result<Changes<'_>> {
        ensure!(
            !matches!(kernel, Kernel::Tree(_)) || self.patches.is_empty() && self.edits.is_empty(),
            "cxemu rebuilds only Debian's drivers: patch and build {kernel} yourself"
        );
        let patches = self.patches.iter().map(|path| Patch::read(path));
        Ok(Changes { driver: self, patches: patches.collect::<Result<_>>()? })
    }
}

pub(in crate::guest) struct Changes<'a> {
    driver: &'a Driver,
    patches: Vec<Patch>,
}

impl Changes<'_> {
    fn texts(&self) -> Vec<String> {
        self.patches.iter().map(|patch| patch.text.escape_ascii().to_string()).collect()
    }

    /// A folder of rebuilt modules, to be laid over the guest's root, if any are needed.
    pub fn build(
        &self,
        cache: &Cache,
        kernel: &Kernel,
        files: &KernelFiles,
    ) -> Result<Option<PathBuf>> {
        if *self.driver == Driver::default() || matches!(kernel, Kernel::Tree(_)) {
            return Ok(None);
        }
        let folders: Vec<_> =
            AFFECTED.iter().map(|&(folder, _)| folder).chain([FLASH_HEADER]).collect();
        let toolchain = Toolchain::prepare(cache, kernel, files, &folders)?;
        let config = toolchain.config()?;
        let lacks = |option: &&str| self.driver.sub_functions && !config.has(option);
        let options: Vec<_> = SUB_FUNCTION_OPTIONS.into_iter().filter(lacks).collect();

        let flavour = [FORMAT, &toolchain.name(), &options.join(" ")];
        let changes = format!("{:?} {:?}", self.texts(), self.driver.edits);
        let build = |scratch: &Path, output: &Path| {
            let (source, mut targets) = self.source(&toolchain, scratch, &cache.monitor)?;
            if !options.is_empty() {
                targets.extend([MLX5_CORE, MLX5_IB]);
            }
            let objects = cache.workshop(&format!("objects-{kernel}"), &flavour)?;
            let build = Build { toolchain: &toolchain, root: objects.path(), options: &options };
            build.compile(source, &targets, &cache.monitor)?;
            build.install(&output.join(format!("usr/lib/modules/{}/kernel", files.release()?)))
        };
        cache.entry("drivers", &[&flavour[..], &[&changes]].concat(), build).map(Some)
    }

    /// The changed source, and the folders whose modules it affects.
    fn source(
        &self,
        toolchain: &Toolchain,
        scratch: &Path,
        monitor: &Monitor,
    ) -> Result<(Source, BTreeSet<&'static str>)> {
        let stock = Source::read(&toolchain.source())?;
        let mut source = stock.clone();
        let folders = AFFECTED.iter().map(|(folder, _)| format!("\n  {folder}"));
        let hint = format!("A patch can change these folders:{}", folders.collect::<String>());
        for patch in &self.patches {
            let patched = source.patched(patch, &toolchain.programs(), scratch, monitor);
            source = patched.map_err(|error| {
                let lacks_file = error.to_string().contains("find file to patch");
                let hint = if lacks_file { &hint } else { "" };
                anyhow!("{} does not apply: {error:#}\n{hint}", patch.path.display())
            })?;
        }
        for edit in &self.driver.edits {
            source.edit(edit).with_context(|| format!("cannot edit {}", edit.file.display()))?;
        }
        let mut targets = BTreeSet::new();
        for path in stock.differences(&source) {
            let row = AFFECTED.iter().find(|(folder, _)| path.starts_with(folder));
            let (_, affected) = row
                .with_context(|| format!("{} is no part of the drivers. {hint}", path.display()))?;
            targets.extend(*affected);
        }
        Ok((source, targets))
    }
}

/// A tree that keeps its objects from one build to the next.
struct Build<'a> {
    toolchain: &'a Toolchain,
    root: &'a Path,
    /// The options to turn on besides the kernel's own.
    options: &'a [&'a str],
}

impl Build<'_> {
    fn compile(
        &self,
        mut source: Source,
        targets: &BTreeSet<&str>,
        monitor: &Monitor,
    ) -> Result<()> {
        let root = self.root.to_string_lossy();
        ensure!(
            root.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c)),
            "the kernel's makefiles cannot work in {root}: \
             set CXEMU_CACHE to a path without spaces or punctuation"
        );
        let names = Vec::from_iter(targets.iter().copied());
        monitor.say(format_args!("compiling {}", names.join(", ")));
        let unfinished = self.root.join("unfinished");
        self.undo_since(&unfinished)?;
        fs::write(&unfinished, "")?;
        source.insert("Kbuild", names.iter().map(|name| format!("obj-m += {name}/\n")).collect());
        source.write(self.root)?;

        let mut make = self.toolchain.make(self.root);
        let jobs = std::thread::available_parallelism().map_or(1, NonZero::get);
        make.args(["--silent", &format!("--jobs={jobs}"), "CONFIG_DEBUG_INFO_BTF_MODULES="]);
        make.args(self.options.iter().map(|option| format!("CONFIG_{option}=y")));
        let defines = self.options.iter().map(|option| format!(" -DCONFIG_{option}=1"));
        make.arg(format!("KCFLAGS=-g0{}", defines.collect::<String>()));
        // These flags come first, so our headers hide the kernel's.
        make.arg(format!("NOSTDINC_FLAGS=-nostdinc -I{root}/include -I{root}/include/uapi"));
        make.arg("modules");
        let made = process::run("make", make, monitor);
        monitor.check()?;
        fs::remove_file(unfinished)?;

        let shorten = |text: String| text.replace(&format!("{root}/"), "");
        let warnings = made.map_err(|error| anyhow!(shorten(format!("{error:#}"))));
        let warnings = warnings.context("the drivers do not compile")?;
        if !warnings.is_empty() {
            monitor.say(format_args!("the compiler warns:\n{}", shorten(warnings.join("\n"))));
        }
        Ok(())
    }

    /// A killed build can leave half-written objects, which `make` would take for fresh ones.
    fn undo_since(&self, marker: &Path) -> Result<()> {
        let Ok(start) = marker.metadata() else { return Ok(()) };
        for file in files_below(self.root)? {
            if file != marker && fs::metadata(&file)?.modified()? >= start.modified()? {
                fs::remove_file(file)?;
            }
        }
        Ok(())
    }

    /// Copies the modules of the last build to their places below `folder`.
    fn install(&self, folder: &Path) -> Result<()> {
        for object in fs::read_to_string(self.root.join("modules.order"))?.lines() {
            let module = self.root.join(object).with_extension("ko");
            let copy = folder.join(module.strip_prefix(self.root)?);
            fs::create_dir_all(copy.with_file_name(""))?;
            fs::copy(module, copy)?;
        }
        Ok(())
    }
}
