//! The cache folder: entries that are whole or absent, and scratch folders that do not pile up.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::files::files_below;
use super::{Monitor, Pins};

/// Where QEMU, kernels and guest images are kept, and where they come from.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    pub(super) mirror: Option<String>,
    pins: Pins,
    pub(crate) monitor: Monitor,
}

/// Something that the cache holds.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its kind, such as `kernel-latest`.
    pub name: String,
    pub path: PathBuf,
}

impl Entry {
    /// The size of its files.
    pub fn bytes(&self) -> Result<u64> {
        let sizes = walkdir::WalkDir::new(&self.path).into_iter().map(|file| file?.metadata());
        sizes.map(|metadata| Ok(metadata?.len())).sum()
    }
}

impl Cache {
    /// Opens `$CXEMU_CACHE` or the user's cache folder, to be filled from `$CXEMU_MIRROR` or
    /// mmdebstrap's default mirror, with the versions in the file `$CXEMU_LOCK`.
    pub fn from_env(monitor: Monitor) -> Result<Self> {
        let setting = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let root = setting("CXEMU_CACHE")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("cxemu")))
            .context("this user has no cache folder: set CXEMU_CACHE")?;
        let mirror = setting("CXEMU_MIRROR").map(|url| url.to_string_lossy().into_owned());
        let pins = setting("CXEMU_LOCK").map(|path| Pins::read(path.as_ref())).transpose()?;
        let cache = Self::open(&root, mirror, monitor)
            .with_context(|| format!("cannot use {} as the cache", root.display()))?;
        Ok(Self { pins: pins.unwrap_or_default(), ..cache })
    }

    fn open(root: &Path, mirror: Option<String>, monitor: Monitor) -> Result<Self> {
        ensure!(
            !std::path::absolute(root)?.to_string_lossy().contains([':', ';', '"']),
            "apt and the dynamic loader cannot take a path with `:`, `;` or `\"` in it: \
             set CXEMU_CACHE to another"
        );
        // Each part is private, because the root may be a folder that the user made.
        for part in ["entries", "locks", "scratch", "workshops"] {
            let folder = root.join(part);
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let owner = folder.metadata()?.uid();
            ensure!(
                owner == rustix::process::geteuid().as_raw(),
                "it belongs to user {owner}: set CXEMU_CACHE to a folder of your own"
            );
        }
        Ok(Self { root: root.canonicalize()?, mirror, pins: Pins::default(), monitor })
    }

    /// The cache's folder.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// All that is prepared, with the objects of the last builds of drivers.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for part in ["entries", "workshops"] {
            for found in fs::read_dir(self.root.join(part))? {
                let found = found?;
                if let Some((name, _digest)) = found.file_name().to_string_lossy().rsplit_once('-')
                {
                    entries.push(Entry { name: name.into(), path: found.path() });
                }
            }
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    /// Removes an entry. It is moved first, so that no half is left.
    pub fn remove(&self, entry: &Entry) -> Result<()> {
        Ok(fs::rename(&entry.path, self.scratch()?.path().join("old"))?)
    }

    /// The versions of the packages in all entries that agree with the lock file in use.
    pub fn versions(&self) -> Result<Pins> {
        let mut versions = Pins::default();
        for Entry { name, path } in self.entries()? {
            if self.pins.conflict(&name, &path)?.is_none() {
                versions.record(&name, &path)?;
            }
        }
        Ok(versions)
    }

    /// The folder of the entry that `name` and `recipe` identify.
    ///
    /// If it is absent, `build` gets a scratch folder and an empty output folder, which becomes
    /// the entry in one rename.
    pub(super) fn entry(
        &self,
        name: &str,
        recipe: &[&str],
        build: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let place = |digest: &str| self.root.join("entries").join(format!("{name}-{digest}"));
        let (mut digest, preferences) = (digest(recipe), self.pins.preferences(name));
        if self.pins.conflict(name, &place(&digest))?.is_some() {
            digest = self::digest(&[&digest, &preferences]);
        }
        let entry = place(&digest);
        if entry.exists() {
            return Ok(entry);
        }
        let _lock = self.lock(name, &digest)?;
        if !entry.exists() {
            let scratch = self.scratch()?;
            let output = scratch.path().join("output");
            fs::create_dir(&output)?;
            fs::write(scratch.path().join("preferences"), preferences)?;
            build(scratch.path(), &output).with_context(|| format!("cannot prepare `{name}`"))?;
            if let Some(conflict) = self.pins.conflict(name, &output)? {
                bail!(
                    "cannot prepare `{name}`: {conflict}. Restore a saved cache, set CXEMU_MIRROR \
                     to a snapshot of Debian that has the pinned version, or renew the lock file"
                );
            }
            sync_tree(&output)?;
            fs::rename(&output, &entry)?;
        }
        Ok(entry)
    }

    /// Removes the entries that have the name of `kept` and another recipe.
    pub(super) fn remove_others(&self, name: &str, kept: &Path) -> Result<()> {
        for entry in self.entries()?.iter().filter(|entry| entry.name == name && entry.path != kept)
        {
            // Another cxemu may have been quicker.
            let _ = self.remove(entry);
        }
        Ok(())
    }

    /// A folder that changes from use to use, and has one user at a time.
    pub(super) fn workshop(&self, name: &str, recipe: &[&str]) -> Result<Workshop> {
        let digest = digest(recipe);
        let lock = self.lock(name, &digest)?;
        let folder = self.root.join("workshops").join(format!("{name}-{digest}"));
        fs::create_dir_all(&folder)?;
        Ok(Workshop { folder, _lock: lock })
    }

    fn lock(&self, name: &str, digest: &str) -> Result<File> {
        let lock = self.lock_file(&format!("{name}-{digest}"))?;
        if !try_lock(&lock)? {
            self.monitor.say(format_args!("waiting for another cxemu to prepare `{name}`"));
            self.monitor.wait_for(|| Ok(try_lock(&lock)?.then_some(())))?;
        }
        Ok(lock)
    }

    /// Makes a private scratch folder, and removes those whose owners were killed.
    pub(crate) fn scratch(&self) -> Result<Scratch> {
        // Keeps others from sweeping our folder between its creation and its lock.
        let sweeping = self.lock_file("scratch")?;
        self.monitor.wait_for(|| Ok(try_lock(&sweeping)?.then_some(())))?;
        let parent = self.root.join("scratch");
        for leftover in fs::read_dir(&parent)? {
            let path = leftover?.path();
            if File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
                // What resists now is tried again by the next run.
                let _ = fs::remove_dir_all(path);
            }
        }
        let folder = tempfile::Builder::new().prefix("").tempdir_in(parent)?;
        let handle = File::open(folder.path())?;
        handle.lock()?;
        Ok(Scratch { folder, handle })
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.root.join("locks").join(name);
        File::create(&path).with_context(|| format!("cannot create {}", path.display()))
    }
}

/// A short name for `recipe`.
pub(crate) fn digest(recipe: &[&str]) -> String {
    Sha256::digest(recipe.join("\0")).iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock the cache"),
    }
}

/// Puts the files on disk, so that a power cut cannot leave an entry with holes.
fn sync_tree(folder: &Path) -> Result<()> {
    files_below(folder)?.iter().try_for_each(|file| Ok(fs::File::open(file)?.sync_data()?))
}

/// See [`Cache::workshop`].
pub(super) struct Workshop {
    folder: PathBuf,
    _lock: File,
}

impl Workshop {
    pub fn path(&self) -> &Path {
        &self.folder
    }
}

/// A folder that is removed on drop. Its lock tells others that its owner lives.
pub(crate) struct Scratch {
    folder: TempDir,
    handle: File,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A path to `name` that fits a socket address however deep the cache lies. It is valid
    /// only in this process.
    pub fn socket_path(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.handle.as_raw_fd())).join(name)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn cache() -> (TempDir, Cache) {
        let folder = TempDir::new().unwrap();
        let cache = Cache::open(folder.path(), None, Monitor::default()).unwrap();
        (folder, cache)
    }

    #[test]
    fn concurrent_users_build_an_entry_once() {
        let (_folder, cache) = cache();
        let builds = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let entry = cache.entry("thing", &["recipe"], |_, output| {
                        builds.fetch_add(1, Ordering::Relaxed);
                        std::thread::sleep(std::time::Duration::from_millis(100));
                        Ok(fs::write(output.join("file"), "whole")?)
                    });
                    assert_eq!(fs::read_to_string(entry.unwrap().join("file")).unwrap(), "whole");
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn a_lock_file_picks_the_entry_with_its_versions() {
        let (folder, cache) = cache();
        let with = |cache: &Cache, version: &str| {
            let status = format!("Package: jq\nVersion: {version}\n\n");
            cache.entry("image", &[], |_, output| Ok(fs::write(output.join("status"), status)?))
        };
        let locked = |text: String| {
            fs::write(folder.path().join("lock"), text).unwrap();
            Cache { pins: Pins::read(&folder.path().join("lock")).unwrap(), ..cache.clone() }
        };
        let first = with(&cache, "2").unwrap();
        assert_eq!(with(&locked(cache.versions().unwrap().to_string()), "3").unwrap(), first);

        let older = locked("\u{feff}Image  JQ 1 # why\r\n".into());
        let refusal = with(&older, "2").unwrap_err().to_string();
        assert!(refusal.contains("the lock file has jq 1, and the mirror 2"), "{refusal}");
        assert_ne!(with(&older, "1").unwrap(), first);
        assert_eq!(with(&cache, "3").unwrap(), first);
    }

    #[test]
    fn a_failed_build_leaves_nothing() {
        let (folder, cache) = cache();
        let failed = cache.entry("thing", &[], |_, output| {
            fs::write(output.join("file"), "half")?;
            bail!("no space")
        });
        assert_eq!(failed.unwrap_err().root_cause().to_string(), "no space");
        for part in ["entries", "scratch"] {
            assert_eq!(fs::read_dir(folder.path().join(part)).unwrap().count(), 0);
        }
    }

    #[test]
    fn only_abandoned_scratch_folders_are_swept() {
        let (folder, cache) = cache();
        let live = cache.scratch().unwrap();
        let abandoned = folder.path().join("scratch/abandoned");
        fs::create_dir_all(abandoned.join("inside")).unwrap();
        cache.scratch().unwrap();
        assert!(live.path().exists());
        assert!(!abandoned.exists());
    }
}
