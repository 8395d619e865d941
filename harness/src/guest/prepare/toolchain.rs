//! What compiles modules for one of Debian's kernels: its headers, its compiler and its source.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use fs_err as fs;

use super::FORMAT;
use super::config::Config;
use super::debian::{Request, Tree, UNPACK_STEPS, begin, versions};
use super::kernel::Kernel;
use super::kernel_files::KernelFiles;
use crate::guest::files::files_below;
use crate::guest::{Cache, process};

const PROGRAMS: &[&str] = &["binutils", "make", "patch", "xz-utils"];

/// Unpacked programs that start each other, and so cannot rely on [`Tree::command`].
pub struct Programs(Tree);

impl Programs {
    /// Puts a script in the place of each program, which runs it on the tree's own libraries.
    fn make_relocatable(tree: &Tree) -> Result<()> {
        for path in &files_below(&tree.0)? {
            let permissions = fs::metadata(path)?.permissions();
            let is_library = path.file_name().unwrap_or_default().to_string_lossy().contains(".so");
            if permissions.mode() & 0o100 == 0 || is_library {
                continue;
            }
            let mut magic = Vec::new();
            fs::File::open(path)?.take(4).read_to_end(&mut magic)?;
            if magic == elf::abi::ELFMAGIC {
                let program = format!("{}.elf", path.strip_prefix(&tree.0)?.display());
                fs::rename(path, tree.join(&program))?;
                let script = format!(
                    "#!/bin/sh\nlibraries=$CXEMU_PROGRAMS/usr/lib/x86_64-linux-gnu\n\
                     exec \"$libraries/ld-linux-x86-64.so.2\" --library-path \"$libraries\" \
                     --argv0 \"$0\" \"$CXEMU_PROGRAMS/{program}\" \"$@\"\n"
                );
                fs::write(path, script)?;
                fs::set_permissions(path, permissions)?;
            }
        }
        Ok(())
    }

    /// Runs a program of the tree, or else one that every host has, such as `tar`.
    pub fn command(&self, program: &str) -> Command {
        let mut path = self.0.join("usr/bin").into_os_string();
        path.push(":/usr/bin:/bin");
        let mut command = Command::new("/usr/bin/env");
        command.env_clear().env("PATH", path).env("CXEMU_PROGRAMS", &self.0.0).arg(program);
        command
    }
}

/// A prepared toolchain.
pub struct Toolchain {
    entry: PathBuf,
    release: String,
}

impl Toolchain {
    /// Fetches the one that built `files`, with these `folders` of the kernel's source.
    pub fn prepare(
        cache: &Cache,
        kernel: &Kernel,
        files: &KernelFiles,
        folders: &[&str],
    ) -> Result<Self> {
        let (release, present) = (files.release()?, files.status()?);
        let recipe = [FORMAT, &present, &format!("{PROGRAMS:?} {folders:?}")];
        let entry = cache.entry(&format!("toolchain-{kernel}"), &recipe, |scratch, output| {
            let job = format!("the compiler and source of Linux {release}");
            let bar = cache.monitor.progress(&job, UNPACK_STEPS + 1)?;
            let series: Vec<_> = release.split(|c: char| !c.is_ascii_digit()).take(2).collect();
            let source = format!("linux-source-{}", series.join("."));
            let version = version_of(&format!("linux-image-{release}"), &present)?;
            let own = [format!("linux-headers-{release}"), format!("{source}={version}")];
            let packages = [&own.each_ref().map(String::as_str), PROGRAMS].concat();
            let request = Request { present: &present, ..kernel.request(&packages) };
            let tree = request.unpack(cache, scratch, &bar).with_context(|| {
                format!(
                    "if Debian has replaced Linux {release}, delete {} to get its successor",
                    files.folder().display()
                )
            })?;

            begin(&bar, "unpacking the drivers' source");
            Programs::make_relocatable(&tree)?;
            let programs = Programs(tree);
            let archive = programs.0.join(format!("usr/src/{source}.tar.xz"));
            fs::create_dir(output.join("source"))?;
            let mut tar = programs.command("tar");
            tar.args(["--extract", "--xz", "--strip-components=1", "--no-same-owner"]);
            tar.arg("--file").arg(&archive).arg("--directory").arg(output.join("source"));
            tar.args(folders.iter().map(|folder| format!("{source}/{folder}")));
            process::run("tar", tar, &cache.monitor)?;
            fs::remove_file(archive)?;
            Ok(fs::rename(programs.0.0, output.join("tree"))?)
        })?;
        Ok(Self { entry, release })
    }

    /// What tells this toolchain from others.
    pub fn name(&self) -> String {
        self.entry.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn programs(&self) -> Programs {
        Programs(Tree(self.entry.join("tree")))
    }

    /// The root of the unchanged source.
    pub fn source(&self) -> PathBuf {
        self.entry.join("source")
    }

    pub fn config(&self) -> Result<Config> {
        Config::read(&self.headers("amd64"))
    }

    /// The kernel's own `make`, for the modules that `folder` describes.
    pub fn make(&self, folder: &Path) -> Command {
        let mut make = self.programs().command("make");
        make.arg("-C").arg(self.headers("common"));
        make.arg(format!("O={}", self.headers("amd64").display()));
        make.arg(format!("M={}", folder.display()));
        make
    }

    fn headers(&self, flavour: &str) -> PathBuf {
        let version = self.release.trim_end_matches("-amd64");
        self.entry.join(format!("tree/usr/src/linux-headers-{version}-{flavour}"))
    }
}

/// The version of `package` in dpkg's `status`.
fn version_of<'a>(package: &str, status: &'a str) -> Result<&'a str> {
    versions(status)
        .find_map(|(name, version)| (name == package).then_some(version))
        .with_context(|| format!("the kernel's entry does not list {package}"))
}
