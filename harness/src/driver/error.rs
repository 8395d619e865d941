//! What can go wrong for the driver.

use cxemu_ifc::{DeliveryStatus, Opcode, Status};

use super::Failure;

/// The result of a driver call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a driver call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The firmware refused a command.
    #[error("{opcode} failed with status {status}, syndrome {syndrome:#x}")]
    Command { opcode: Opcode, status: Status, syndrome: u32 },
    /// A command did not reach the firmware.
    #[error("{opcode} was not delivered: {status}")]
    Delivery { opcode: Opcode, status: DeliveryStatus },
    /// A work request completed with an error.
    #[error(transparent)]
    Work(#[from] Failure),
    /// Nothing is left to happen, so what was awaited never will.
    #[error("the cards fell idle before {0}")]
    Stalled(&'static str),
    /// The cards keep working, as in endless retries, but what was awaited does not happen.
    #[error("gave up waiting until {0}")]
    Timeout(&'static str),
    /// A queue has no free entry.
    #[error("the {0} is full")]
    Full(&'static str),
    /// The caller asked for something that the interface cannot express.
    #[error("invalid request: {0}")]
    Invalid(&'static str),
    /// The card did something that a real driver would not survive.
    #[error("the card broke its contract: {0}")]
    Contract(&'static str),
    /// The host's memory is used up.
    #[error("out of host memory")]
    OutOfMemory,
    /// The emulator or a host's memory could not be set up.
    #[error(transparent)]
    Setup(#[from] anyhow::Error),
}

impl Error {
    /// The status and syndrome, if the firmware refused a command.
    pub fn refusal(&self) -> Option<(Status, u32)> {
        match *self {
            Self::Command { status, syndrome, .. } => Some((status, syndrome)),
            _ => None,
        }
    }
}

/// Fails with [`Error::Contract`] unless the card kept its side.
pub(super) fn require(kept: bool, breach: &'static str) -> Result<()> {
    if kept { Ok(()) } else { Err(Error::Contract(breach)) }
}
