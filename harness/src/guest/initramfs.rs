//! The initramfs, made for each boot. Its folder `upper` becomes the top layer of the guest's root.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use cpio::newc::{self, Builder, ModeFileType};
use fs_err::{self as fs, File};

use super::Monitor;
use super::files::files_below;
use super::program::{Dependencies, loaded_part};

const SCRIPTS: &[(&str, &str)] = &[
    ("init", include_str!("scripts/initramfs-init")),
    ("upper/usr/lib/cxemu/init", include_str!("scripts/init")),
    ("upper/usr/lib/cxemu/mount-root", include_str!("scripts/mount-root")),
    ("upper/usr/local/bin/cxemu-setup", include_str!("scripts/cxemu-setup")),
    ("upper/usr/local/bin/cxemu-unload", include_str!("scripts/cxemu-unload")),
    ("upper/usr/local/bin/cxemu-soft-roce", include_str!("scripts/cxemu-soft-roce")),
];

const HOSTS: &str = "127.0.0.1 localhost cxemu\n::1 localhost ip6-localhost\n";

pub(super) struct Initramfs {
    archive: BufWriter<File>,
    folders: HashSet<String>,
}

impl Initramfs {
    /// Starts an archive with what every boot needs.
    pub fn create(path: &Path, busybox: &Path, modules: &Path) -> Result<Self> {
        let mut this = Self { archive: BufWriter::new(File::create(path)?), folders: [].into() };
        for (name, script) in SCRIPTS {
            this.add(name, 0o755, script.as_bytes())?;
        }
        this.add("upper/etc/hosts", 0o644, HOSTS.as_bytes())?;
        this.add("bin/busybox", 0o755, &fs::read(busybox)?)?;
        for module in fs::read_dir(modules)? {
            let module = module?.path();
            this.add(&format!("modules/{}", file_name(&module)?), 0o644, &fs::read(&module)?)?;
        }
        Ok(this)
    }

    /// Gives the guest's init a list of strings, each ended by a zero byte.
    pub fn add_setting(&mut self, name: &str, values: &[impl AsRef<OsStr>]) -> Result<()> {
        let list: Vec<u8> =
            values.iter().flat_map(|value| [value.as_ref().as_bytes(), b"\0"].concat()).collect();
        self.add(&format!("upper/etc/cxemu/{name}"), 0o644, &list)
    }

    /// Lays the files below `folder` over the guest's root.
    pub fn add_over_root(&mut self, folder: &Path) -> Result<()> {
        for file in files_below(folder)? {
            let name = format!("upper/{}", file.strip_prefix(folder)?.display());
            self.add(&name, 0o644, &fs::read(&file)?)?;
        }
        Ok(())
    }

    /// Makes the host's `program` the guest's `cxemu`.
    pub fn add_cxemu(&mut self, program: &Path, monitor: &Monitor) -> Result<()> {
        const HOME: &str = "/usr/lib/cxemu";
        let Dependencies { loader, libraries } = Dependencies::of(program, monitor)?;
        for file in loader.iter().chain(&libraries) {
            self.add_library(HOME, file)?;
        }
        self.add(&format!("upper{HOME}/cxemu"), 0o755, &loaded_part(program)?)?;
        let loader = match &loader {
            Some(loader) => format!("{HOME}/{} --library-path {HOME} ", file_name(loader)?),
            None => String::new(),
        };
        let launcher = format!("#!/bin/sh\nexec {loader}{HOME}/cxemu \"$@\"\n");
        self.add("upper/usr/local/bin/cxemu", 0o755, launcher.as_bytes())
    }

    /// Puts one of the host's shared libraries in the guest's `folder`.
    pub fn add_library(&mut self, folder: &str, file: &Path) -> Result<()> {
        self.add(&format!("upper{folder}/{}", file_name(file)?), 0o755, &loaded_part(file)?)
    }

    /// Gives the guest one of the host's programs, whole and at the same absolute path.
    pub fn add_program(&mut self, program: &Path) -> Result<()> {
        let path = program.to_str().context("its path is not UTF-8")?;
        self.add(&format!("upper{path}"), 0o755, &fs::read(program)?)
    }

    pub fn finish(self) -> Result<()> {
        Ok(newc::trailer(self.archive)?.flush()?)
    }

    fn add(&mut self, name: &str, mode: u32, content: &[u8]) -> Result<()> {
        for (end, _) in name.match_indices('/') {
            let folder = &name[..end];
            if self.folders.insert(folder.to_owned()) {
                self.write(folder, 0o755, ModeFileType::Directory, &[])?;
            }
        }
        self.write(name, mode, ModeFileType::Regular, content)
    }

    fn write(&mut self, name: &str, mode: u32, kind: ModeFileType, content: &[u8]) -> Result<()> {
        let header = Builder::new(name).mode(mode).set_mode_file_type(kind);
        let mut entry = header.write(&mut self.archive, content.len().try_into()?);
        entry.write_all(content)?;
        entry.finish()?;
        Ok(())
    }
}

fn file_name(path: &Path) -> Result<&str> {
    let name = path.file_name().and_then(OsStr::to_str);
    name.with_context(|| format!("{} has no usable file name", path.display()))
}
