//! A file that a run may have been asked to write. Its first write error ends it.

use std::io;
use std::path::{Path, PathBuf};

pub(crate) struct OutputFile<W> {
    open: Option<(PathBuf, W)>,
    failure: Option<(PathBuf, io::Error)>,
}

/// No file.
impl<W> Default for OutputFile<W> {
    fn default() -> Self {
        Self { open: None, failure: None }
    }
}

impl<W> OutputFile<W> {
    pub fn new(path: &Path, writer: W) -> Self {
        Self { open: Some((path.into(), writer)), failure: None }
    }

    /// Calls `write` if the file is open.
    #[inline]
    pub fn attempt(&mut self, write: impl FnOnce(&mut W) -> io::Result<()>) {
        if let Some(Err(cause)) = self.open.as_mut().map(|(_, writer)| write(writer)) {
            self.failure = self.open.take().map(|(path, _)| (path, cause));
        }
    }

    /// The file's path and what ended it, once.
    pub fn take_failure(&mut self) -> Option<(PathBuf, io::Error)> {
        self.failure.take()
    }
}
