//! A PCIe function: config space, MSI-X, guest memory and the vfio-user server.

#![cfg_attr(test, allow(clippy::restriction, clippy::pedantic))]

mod config;
mod copy;
mod dma_map;
mod interrupts;
mod memory;
mod posted;
mod regions;
mod scheduling;
mod server;
mod socket;

pub use config::{CONFIG_SIZE, ConfigSpace, FunctionLevelReset, Identity, LinkSpeed};
pub use copy::Caching;
pub use dma_map::MapError;
pub use interrupts::Interrupts;
pub use memory::{Direction, DmaAddress, DmaError, GuestMemory};
pub use posted::{Found, Loan};
pub use scheduling::ask_for_short_slices;
pub use server::{ClientError, Device, DeviceGone, FunctionServer, Space};
pub use socket::{PrivateSocket, SocketError};
