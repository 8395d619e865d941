//! The link between long work and its user: progress and messages out, interruption in.

use std::io::{IsTerminal, Write, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// How often a wait looks for an interruption.
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// Reports on standard error, and tells work to stop.
#[derive(Clone, Debug, Default)]
pub struct Monitor {
    /// Set this, from a signal handler for example, and the work cleans up and fails.
    pub interrupted: Arc<AtomicBool>,
}

impl Monitor {
    /// Prints one of cxemu's own messages.
    pub fn say(&self, message: impl std::fmt::Display) {
        // A terminal in raw mode needs the carriage return.
        let end = if stderr().is_terminal() { "\r\n" } else { "\n" };
        // There is nowhere to report a closed standard error.
        let _ = write!(stderr(), "cxemu: {message}{end}");
    }

    /// Fails once the user has interrupted the work.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    /// Polls until `ready` gives a value or the user interrupts.
    pub(crate) fn wait_for<T>(&self, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        loop {
            self.check()?;
            if let Some(value) = ready()? {
                return Ok(value);
            }
            std::thread::sleep(POLL);
        }
    }

    /// Announces a job of `steps` steps and, on a terminal, shows a bar until it is dropped.
    pub(super) fn progress(&self, job: &str, steps: u64) -> Result<ProgressBar> {
        self.say(format_args!("preparing {job} (first use only)"));
        let style = ProgressStyle::with_template("{spinner} [{bar:24}] {elapsed} {wide_msg}")?;
        let bar = ProgressBar::new(steps)
            .with_style(style.progress_chars("=> "))
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(150));
        Ok(bar)
    }
}
