//! The card's speed in real guests, and what it costs the host.

pub mod host;
pub mod rdma;
pub mod tcp;

use anyhow::{Result, ensure};
use cxemu_harness::guest::{Cache, Guest, Monitor};

/// Runs a command that must succeed, and returns what it printed.
fn output(guest: &Guest, command: &[&str]) -> Result<String> {
    let output = guest.output(&Cache::from_env(Monitor::default())?, command)?;
    let (explanation, errors) =
        (output.outcome.explanation().unwrap_or_default(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.outcome.status() == 0, "the guest failed: {explanation}\n{errors}");
    Ok(String::from_utf8(output.stdout)?)
}
