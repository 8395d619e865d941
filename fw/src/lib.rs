//! The firmware: BAR0, the command queue, one handler per command, capabilities and registers.

#![cfg_attr(test, allow(clippy::restriction, clippy::pedantic))]

mod bar;
mod capabilities;
mod card;
mod command_queue;
mod commands;
mod contexts;
mod device_memory;
mod error;
mod eswitch;
mod function;
mod health;
mod identity;
mod objects;
mod place;
mod ports;
mod references;
mod registers;
mod request;
mod timeouts;

pub use capabilities::CAPABILITY_BLOCKS;
pub use card::{Caller, Card, CardSettings, Exit};
pub use command_queue::Command;
pub use commands::describe;
pub use cxemu_qpc::{Burst, Origin, Outgoing};
pub use cxemu_qpc::{DmaPurpose, FaultSites, Mistake, Sites, WqeFault, WqeSite};
pub use error::CommandError;
pub use eswitch::Crossing;
pub use function::{Function, Notice};
pub use health::{HealthError, Incident, StartupStage};
pub use identity::identity;
pub use objects::{Detail, ObjectInfo};
pub use place::{EswitchSettings, MAX_SFS, MAX_VFS, Place, Role, Roster};
pub use ports::{LinksReady, MAX_PORTS, Ports};
pub use registers::describe_register;
pub use timeouts::{Timeout, Timeouts};
