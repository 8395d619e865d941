//! A PCIe function: config space, MSI-X, guest memory and the vfio-user server.

mod config;
mod copy;
mod dma_map;
mod interrupts;
mod memory;
mod scheduling;
mod server;
mod socket;

pub use config::{CONFIG_SIZE, ConfigSpace, FunctionLevelReset, Identity, LinkSpeed};
pub use copy::Caching;
pub use dma_map::MapError;
pub use interrupts::Interrupts;
pub use memory::{Direction, DmaAddress, DmaError, GuestMemory};
pub use scheduling::ask_for_short_slices;
pub use server::{ClientError, Device, DeviceGone, FunctionServer, Space};
pub use socket::{PrivateSocket, SocketError};
