//! What can go wrong, before the cards run and while they do.

use std::io;
use std::path::PathBuf;

use cxemu_counters::NameError;
use cxemu_pcie::{ClientError, SocketError};

use crate::faults::MAX_RULES;
use crate::{BackEnd, RuleError, UnknownName};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A setting or a request that was refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}: {1}")]
    ScenarioFile(PathBuf, io::Error),
    #[error("{path}:{line}: {problem}")]
    Scenario { path: PathBuf, line: usize, problem: String },
    #[error("{name} is {value}, and must be from {least} to {most}")]
    OutOfRange { name: &'static str, value: usize, least: usize, most: usize },
    #[error("fault rule {rule:?}: {problem}")]
    Rule { rule: String, problem: RuleError },
    #[error("fault rule {rule:?}: {problem}")]
    RuleTarget { rule: String, problem: Box<Error> },
    #[error("there can be at most {MAX_RULES} fault rules")]
    TooManyRules,
    #[error("there is no fault rule {0}")]
    NoSuchRule(u64),
    #[error("a fatal error needs a syndrome other than 0")]
    FatalWithoutSyndrome,
    #[error("the capability {name} can be at most {most}, not {value}")]
    Capability { name: String, value: u64, most: u64 },
    #[error("there is no card {card}; the last is card {}", cards - 1)]
    NoSuchCard { card: u8, cards: u8 },
    #[error("there is no port {port}; the first is port 1 and the last is port {ports}")]
    NoSuchPort { port: u8, ports: u8 },
    #[error("there is no function {function}; the last is function {}", functions - 1)]
    NoSuchFunction { function: u8, functions: u8 },
    #[error("name a port or a function, not both")]
    PortAndFunction,
    #[error("independent ports need a card with two ports")]
    OnePort,
    #[error("name only one of a function, a VF and a sub-function")]
    SeveralFunctions,
    #[error("the port has no VF {0} that is a PCI function; at most VFs 0 to 2 are")]
    NoSuchVf(u16),
    #[error("the port has no sub-function with sfnum {0}")]
    NoSuchSf(u32),
    #[error(transparent)]
    UnknownName(#[from] UnknownName),
    #[error(transparent)]
    Counter(NameError),
    #[error("{sockets} sockets were given for {functions} PCI functions")]
    SocketCount { sockets: usize, functions: usize },
    #[error(transparent)]
    Socket(#[from] SocketError),
    #[error("cannot open {0}: {1}")]
    BackEnd(BackEnd, io::Error),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error(transparent)]
    Failure(#[from] Failure),
}

const SHARE_MEMORY: &str = "give QEMU `-object memory-backend-memfd,id=memory,size=SIZE,share=on \
                            -machine memory-backend=memory`";

/// Trouble while the cards run.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(
        "card {card} cannot reach the guest's memory, because it is not shared: QEMU passed no \
         file for it, as with a plain `-m`; {SHARE_MEMORY}"
    )]
    MemoryWithoutFile { card: u8 },
    #[error(
        "card {card} does not see the guest's writes to memory, because it is not shared: its \
         backend lacks `share=on`; {SHARE_MEMORY}"
    )]
    UnsharedMemory { card: u8 },
    #[error("card {card}: {cause}")]
    Client { card: u8, cause: ClientError },
    #[error("cannot write the trace to {0}: {1}")]
    Trace(PathBuf, io::Error),
    #[error("cannot write the capture to {0}: {1}")]
    Capture(PathBuf, io::Error),
    #[error("the back end {0} failed: {1}")]
    BackEnd(BackEnd, io::Error),
    #[error("cannot accept clients on the control socket: {0}")]
    Control(io::Error),
    #[error("the device model crashed, which is a bug in cxemu: {0}")]
    Crash(String),
}

impl Failure {
    /// Whether only the present client is affected, so that a server can wait for the next.
    pub fn concerns_only_client(&self) -> bool {
        match self {
            Self::MemoryWithoutFile { .. } | Self::UnsharedMemory { .. } => true,
            Self::Client { cause, .. } => !matches!(cause, ClientError::Accept(_)),
            Self::Trace(..)
            | Self::Capture(..)
            | Self::BackEnd(..)
            | Self::Control(_)
            | Self::Crash(_) => false,
        }
    }
}
