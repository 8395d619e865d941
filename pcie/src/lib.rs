//! A PCIe function: config space, MSI-X, guest memory and the vfio-user server.

mod config;
mod memory;

pub use config::{CONFIG_SIZE, ConfigSpace, FunctionLevelReset, Identity, LinkSpeed};
pub use memory::{Direction, DmaAddress, DmaError, GuestMemory};
