//! An mlx5 driver that runs in this process, for testing against cards with no QEMU.
//!
//! It reaches a card only as the kernel and rdma-core do: through configuration space, BAR0,
//! interrupts and DMA. Time is virtual, so a minute of retries takes no time and equal runs give
//! equal results.
//!
//! ```
//! use cxemu_harness::driver::{Connection, Endpoint, Testbed, Work};
//!
//! let testbed = Testbed::new(2)?;
//! let (left, right) = (testbed.probe(0)?, testbed.probe(1)?);
//! let (client, server) = Endpoint::pair(&left, &right, 4096, &Connection::default())?;
//!
//! client.region.buffer().write(0, b"hello");
//! client.run(Work::write(client.region.sge(0..5), server.region.remote(100)))?;
//!
//! assert_eq!(server.region.buffer().read(100..105), b"hello");
//! assert_eq!(right.counters()?["rx_write_requests"], 1);
//! # Ok::<(), cxemu_harness::driver::Error>(())
//! ```
//!
//! Each layer gives access to the one below, so a test can be as wrong as it likes:
//!
//! | type | what it offers |
//! |---|---|
//! | [`Testbed`] | the cards, the clock and the emulator's fault rules |
//! | [`Pci`] | one card's configuration space, BAR0 and host memory |
//! | [`Hca`] | any [`Command`] or register, and asynchronous events |
//! | [`Device`] | the verbs: [`Pd`], [`Cq`], [`Qp`], [`Srq`], [`Dct`], [`Region`], [`Window`], counters and flow tables |
//! | [`Endpoint`] | a QP with all that it needs |
//! | [`Netdev`] | an [`EthernetSq`] and an [`EthernetRq`] with all that they need |

mod command;
mod connection;
mod context;
mod counters;
mod cq;
mod dct;
mod device;
mod endpoint;
mod eq;
mod error;
mod ethernet;
mod flow;
mod hca;
mod memory;
mod paging;
mod pci;
mod port;
mod probe;
mod qp;
mod region;
mod rings;
mod srq;
mod testbed;
mod umr;
mod work;

pub use command::{Command, Ticket};
pub use connection::Connection;
pub use context::UserContext;
pub use counters::{CounterSet, FlowCounter, Readings};
pub use cq::{Completion, Cq, CqOptions, Failure};
pub use dct::Dct;
pub use device::{Device, Pd};
pub use endpoint::Endpoint;
pub use eq::Event;
pub use error::{Error, Result};
pub use ethernet::{EthernetRq, EthernetSq, Frame, Netdev, Striding};
pub use flow::{FlowAction, FlowGroup, FlowTable};
pub use hca::Hca;
pub use memory::{Buffer, Memory, Paging};
pub use paging::PageFault;
pub use pci::Pci;
pub use port::{GidIndex, Path};
pub use qp::{Qp, QpOptions};
pub use region::{Access, Key, Region, Remote, Sge};
pub use srq::{Srq, SrqOptions};
pub use testbed::Testbed;
pub use umr::{Translations, Umr, Window, WindowType};
pub use work::{Data, Destination, Work};
