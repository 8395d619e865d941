//! The cards of one run, served from this process or from another.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cxemu_emu::{BackEnd, Error, Finding, RuleReport, Scenario, Server, Sockets};

use super::Guest;
use super::cache::Scratch;

/// The control socket that the guest reaches, in the scratch folder.
pub(super) const CONTROL_SOCKET: &str = "control.sock";
/// The back end of the guest's ordinary NIC, in the scratch folder.
pub(super) const PLAIN_NIC_SOCKET: &str = "plain-nic";

/// The sockets that a card's PCI functions would have, given that of the first.
pub fn function_sockets(first: PathBuf) -> impl Iterator<Item = PathBuf> {
    const FUNCTIONS_PER_SLOT: u8 = 8;
    (0..FUNCTIONS_PER_SLOT).map(move |index| match index {
        0 => first.clone(),
        _ => first.with_added_extension(format!("f{index}")),
    })
}

fn socket_names(card: usize, functions: usize) -> Vec<PathBuf> {
    function_sockets(format!("card{card}.sock").into()).take(functions).collect()
}

/// Gives another process's sockets the usual names in the scratch folder, and returns the cards'.
pub(super) fn link_attached(guest: &Guest, scratch: &Scratch) -> Result<Vec<Vec<PathBuf>>> {
    let link = |socket: &Path, name: &Path| {
        let linked =
            socket.canonicalize().and_then(|socket| symlink(socket, scratch.path().join(name)));
        linked.with_context(|| format!("cannot attach to {}", socket.display()))
    };
    let mut cards = Vec::new();
    for (card, first) in guest.attached.iter().enumerate() {
        let sockets = || function_sockets(first.clone());
        let further = sockets().skip(1).take_while(|socket| socket.exists()).count();
        let names = socket_names(card, 1 + further);
        names.iter().zip(sockets()).try_for_each(|(name, socket)| link(&socket, name))?;
        cards.push(names);
    }
    guest.control.iter().try_for_each(|socket| link(socket, Path::new(CONTROL_SOCKET)))?;
    Ok(cards)
}

/// What a run's cards have to tell at its end.
#[derive(Debug)]
pub struct CardReport {
    /// The seed that repeats their random choices.
    pub seed: u64,
    /// The driver's mistakes.
    pub findings: Vec<Finding>,
    /// The fault rules that never fired.
    pub unfired_faults: Vec<RuleReport>,
    /// The names of the back ends that never had a peer.
    pub unused_back_ends: Vec<String>,
}

pub(super) struct Cards {
    server: Server,
    /// Each card's vfio-user sockets, relative to the scratch folder.
    pub sockets: Vec<Vec<PathBuf>>,
}

impl Cards {
    pub fn start(scenario: &Scenario, scratch: &Scratch, guest: &Guest) -> Result<Self> {
        let mut scenario = scenario.clone();
        if guest.plain_nic {
            scenario.back_ends.push(BackEnd::Listen(scratch.socket_path(PLAIN_NIC_SOCKET)));
        }
        let of_card = |card| socket_names(card, scenario.pci_functions().into());
        let sockets: Vec<_> = (0..scenario.cards.into()).map(of_card).collect();
        let functions = sockets.iter().flatten().map(|name| scratch.socket_path(name)).collect();
        let mut controls = vec![scratch.socket_path(CONTROL_SOCKET)];
        controls.extend(guest.control.clone());
        let server = Server::start(&scenario, Sockets { functions, control: controls })?;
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
        let report = CardReport {
            seed: server.seed(),
            findings: server.findings(),
            unfired_faults: server.unfired_faults(),
            unused_back_ends: server.unused_back_ends(),
        };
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
