//! The cards of one run, served from this process.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cxemu_emu::{Error, RuleReport, Scenario, Server, Sockets};

use super::cache::Scratch;

/// The control socket that the guest reaches, in the scratch folder.
pub(super) const CONTROL_SOCKET: &str = "control.sock";

/// What a run's cards have to tell at its end.
#[derive(Debug)]
pub struct CardReport {
    /// The seed that repeats their random choices.
    pub seed: u64,
    /// The fault rules that never fired.
    pub unfired_faults: Vec<RuleReport>,
}

pub(super) struct Cards {
    server: Server,
    /// The vfio-user sockets, relative to the scratch folder.
    pub sockets: Vec<PathBuf>,
}

impl Cards {
    pub fn start(scenario: &Scenario, scratch: &Scratch, control: Option<&Path>) -> Result<Self> {
        let sockets: Vec<PathBuf> =
            (0..scenario.cards).map(|card| format!("card{card}.sock").into()).collect();
        let functions = sockets.iter().map(|name| scratch.socket_path(name)).collect();
        let mut controls = vec![scratch.socket_path(CONTROL_SOCKET)];
        controls.extend(control.map(Path::to_owned));
        let server = Server::start(scenario, Sockets { functions, control: controls })?;
        Ok(Self { server, sockets })
    }

    /// Fails once the cards have.
    pub fn check(&self) -> Result<()> {
        let checked = self.server.failures().try_recv().map_or(Ok(()), Err);
        checked.with_context(|| format!("the device failed (--seed {})", self.server.seed()))
    }

    /// Stops the cards, after QEMU has gone.
    pub fn stop(self) -> Result<CardReport> {
        let Self { server, .. } = self;
        let report = CardReport { seed: server.seed(), unfired_faults: server.unfired_faults() };
        let later = server.failures().clone();
        let first = server.stop().err();
        // We killed the client, perhaps in the middle of a message.
        let ours = |error: &Error| matches!(error, Error::Failure(f) if f.concerns_only_client());
        let mut errors = first.into_iter().chain(later.try_iter().map(Error::from));
        match errors.find(|error| !ours(error)) {
            Some(error) => Err(error).context("the device failed"),
            None => Ok(report),
        }
    }
}
