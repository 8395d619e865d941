//! A scenario's cards, running in real time behind their sockets.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use crossbeam::channel::{self, Receiver};
use cxemu_pcie::{FunctionServer, PrivateSocket};

use crate::back_ends::{Opened, Pump};
use crate::engine::{Engine, Handle, RemoteFunction};
use crate::{
    BackEnd, Error, Failure, Finding, FunctionId, Result, RuleReport, Scenario, StationReport,
    control,
};

/// Failures that wait to be read; later ones are dropped.
const UNREAD_FAILURES: usize = 64;

/// Where a [`Server`] listens.
#[derive(Clone, Debug, Default)]
pub struct Sockets {
    /// One vfio-user socket for each PCI function, card by card.
    pub functions: Vec<PathBuf>,
    /// Any number of control sockets.
    pub control: Vec<PathBuf>,
}

/// Dropping it stops the cards and removes the sockets.
pub struct Server {
    functions: Vec<FunctionServer>,
    /// Those of control clients and of back ends.
    sockets: Vec<PrivateSocket>,
    engine: Handle,
    thread: Option<JoinHandle<()>>,
    failures: Receiver<Failure>,
    seed: u64,
}

impl Server {
    /// Returns once every socket accepts clients.
    pub fn start(scenario: &Scenario, sockets: Sockets) -> Result<Self> {
        scenario.validate()?;
        let ids: Vec<_> = FunctionId::all(scenario.cards, scenario.pci_functions()).collect();
        if sockets.functions.len() != ids.len() {
            return Err(Error::SocketCount {
                sockets: sockets.functions.len(),
                functions: ids.len(),
            });
        }
        // Short enough to type.
        let seed = scenario.seed.unwrap_or_else(|| rand::random::<u32>().into());
        // Before the trace file is made: it may be that of the server that has these sockets.
        let bind = |paths: &[PathBuf]| -> Result<Vec<_>> {
            paths.iter().map(|path| Ok(PrivateSocket::bind(path)?)).collect()
        };
        let (functions, control) = (bind(&sockets.functions)?, bind(&sockets.control)?);
        let opened: Vec<_> = scenario.back_ends.iter().map(BackEnd::open).collect::<Result<_>>()?;

        let (sender, failures) = channel::bounded(UNREAD_FAILURES);
        let seeded = Scenario { seed: Some(seed), ..scenario.clone() };
        let (engine, thread) = Engine::spawn(seeded, sender)?;
        let thread = Some(thread);
        let mut server =
            Self { functions: Vec::new(), sockets: Vec::new(), engine, thread, failures, seed };
        let roster = scenario.roster();
        let places =
            (0..scenario.cards).flat_map(|_| roster.places().take(roster.pci_functions().into()));
        for ((socket, id), place) in functions.into_iter().zip(ids).zip(places) {
            let identity = cxemu_fw::identity(roster, place);
            let device = RemoteFunction { engine: server.engine.clone(), id };
            let function = FunctionServer::start(socket, &identity, device);
            server.functions.push(function.map_err(Error::Thread)?);
        }
        for socket in control {
            control::serve(&socket, server.engine.clone()).map_err(Error::Thread)?;
            server.sockets.push(socket);
        }
        for (index, (back_end, opened)) in scenario.back_ends.iter().zip(opened).enumerate() {
            server.start_back_end(index, back_end.clone(), opened)?;
        }
        Ok(server)
    }

    fn start_back_end(&mut self, index: usize, back_end: BackEnd, opened: Opened) -> Result<()> {
        self.sockets.extend(opened.socket);
        let engine = self.engine.clone();
        // An engine that has crashed reports that itself.
        let Ok(pump) = Pump::plug(&engine, index) else { return Ok(()) };
        let thread = thread::Builder::new().name("back end".into()).spawn(move || {
            if let Err(cause) = (opened.serve)(&pump) {
                engine.report(Failure::BackEnd(back_end, cause));
            }
        });
        thread.map(drop).map_err(Error::Thread)
    }

    /// The seed that repeats this run's random choices.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Trouble, as it happens.
    pub fn failures(&self) -> &Receiver<Failure> {
        &self.failures
    }

    /// The fault rules that have not fired so far, cleared ones too. None after a crash.
    pub fn unfired_faults(&self) -> Vec<RuleReport> {
        self.engine.call(|engine| engine.emulator.unfired_faults()).unwrap_or_default()
    }

    /// The drivers' mistakes so far. None after a crash.
    pub fn findings(&self) -> Vec<Finding> {
        self.engine.call(|engine| engine.emulator.findings().to_vec()).unwrap_or_default()
    }

    /// The names of the back ends that have had no peer so far.
    pub fn unused_back_ends(&self) -> Vec<String> {
        let mut ports = self.engine.call(|engine| engine.emulator.ports()).unwrap_or_default();
        ports.retain(
            |port| matches!(port.station, StationReport::BackEnd(link) if link.connections == 0),
        );
        ports.into_iter().map(|port| port.name).collect()
    }

    /// Stops the cards and completes their files. Returns the first failure that is still unread.
    pub fn stop(mut self) -> Result<()> {
        self.stop_engine();
        self.failures.try_recv().map_or(Ok(()), |failure| Err(failure.into()))
    }

    fn stop_engine(&mut self) {
        self.engine.stop();
        if let Some(thread) = self.thread.take() {
            // The engine reports its own crash.
            let _ = thread.join();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop_engine();
    }
}
