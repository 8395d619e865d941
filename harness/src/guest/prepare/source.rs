//! The drivers' source in memory, and the patches and edits that change it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use walkdir::WalkDir;

use super::edit::Edit;
use super::toolchain::Programs;
use crate::guest::files::files_below;
use crate::guest::{Monitor, process};

const MAX_PATCH_SIZE: u64 = 64 << 20;

/// A patch file, as `diff -u`, `git diff` or `git format-patch` writes it.
pub struct Patch {
    pub path: PathBuf,
    pub text: Vec<u8>,
}

impl Patch {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        fs::File::open(path)?.take(MAX_PATCH_SIZE + 1).read_to_end(&mut bytes)?;
        let name = path.display();
        ensure!(bytes.len() as u64 <= MAX_PATCH_SIZE, "{name}: a patch can have at most 64 MiB");
        ensure!(!bytes.contains(&0), "{name} is binary or UTF-16: save the patch as UTF-8");
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let lines = bytes.split(|&byte| byte == b'\n');
        let lines: Vec<_> = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect();
        Ok(Self { path: path.into(), text: lines.join(&b'\n') })
    }
}

/// Files by their paths from the root of the kernel's source.
#[derive(Clone, PartialEq)]
pub struct Source(BTreeMap<PathBuf, Vec<u8>>);

impl Source {
    pub fn read(root: &Path) -> Result<Self> {
        let mut files = BTreeMap::new();
        for file in files_below(root)? {
            files.insert(file.strip_prefix(root)?.into(), fs::read(&file)?);
        }
        Ok(Self(files))
    }

    pub fn insert(&mut self, path: &str, content: String) {
        self.0.insert(path.into(), content.into());
    }

    /// Makes `root` hold this source. A file that is right already keeps its time, and so the
    /// objects made from it stay valid.
    pub fn write(&self, root: &Path) -> Result<()> {
        for (path, content) in &self.0 {
            let path = root.join(path);
            if !fs::read(&path).is_ok_and(|present| present == *content) {
                fs::create_dir_all(path.with_file_name(""))?;
                fs::write(path, content)?;
            }
        }
        for file in WalkDir::new(root) {
            let file = file?;
            let name = file.file_name().to_string_lossy();
            let is_source =
                name.ends_with(".h") || name.ends_with(".c") && !name.ends_with(".mod.c");
            if is_source && !self.0.contains_key(file.path().strip_prefix(root)?) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }

    /// The files that are new, gone or different in `other`.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Path> {
        let paths = self.0.keys().chain(other.0.keys());
        paths.filter(|&path| self.0.get(path) != other.0.get(path)).map(PathBuf::as_path)
    }

    /// This source with `patch` applied, by way of a copy in `scratch`.
    pub fn patched(
        &self,
        patch: &Patch,
        programs: &Programs,
        scratch: &Path,
        monitor: &Monitor,
    ) -> Result<Self> {
        let (root, input) = (scratch.join("source"), scratch.join("patch"));
        self.write(&root)?;
        fs::write(&input, &patch.text)?;
        let mut command = programs.command("patch");
        // Like git, take no hunk whose context differs: it might land in the wrong function.
        command.args(["--strip=1", "--fuzz=0", "--force", "--no-backup-if-mismatch"]);
        command.arg("--reject-file=-").arg("--input").arg(input).current_dir(&root);
        process::run("patch", command, monitor)?;
        let patched = Self::read(&root)?;
        ensure!(patched != *self, "it changes nothing");
        Ok(patched)
    }

    pub fn edit(&mut self, edit: &Edit) -> Result<()> {
        let content = self.0.get_mut(&edit.file).context("the drivers have no such file")?;
        *content = edit.apply(str::from_utf8(content)?)?.into();
        Ok(())
    }
}
