//! A kernel's `.config`.

use std::path::Path;

use anyhow::Result;
use fs_err as fs;

pub struct Config(String);

impl Config {
    /// Reads the configuration of the build in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        Ok(Self(fs::read_to_string(folder.join(".config"))?))
    }

    /// Whether `CONFIG_<option>` is built in or a module.
    pub fn has(&self, option: &str) -> bool {
        let setting = format!("CONFIG_{option}=");
        self.0.lines().any(|line| matches!(line.strip_prefix(&setting), Some("y" | "m")))
    }
}
