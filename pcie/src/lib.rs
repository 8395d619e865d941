//! A PCIe function: config space, MSI-X, guest memory and the vfio-user server.

mod memory;

pub use memory::{Direction, DmaAddress, DmaError, GuestMemory};
