//! The ordinary files in a tree of folders.

use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

/// The files at any depth below `folder`. Links are left out.
pub(super) fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    files_ending(folder, "")
}

/// Those of [`files_below`] whose names end in `suffix`.
pub(super) fn files_ending(folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for file in WalkDir::new(folder) {
        let file = file?;
        if file.file_type().is_file() && file.file_name().to_string_lossy().ends_with(suffix) {
            found.push(file.into_path());
        }
    }
    Ok(found)
}
