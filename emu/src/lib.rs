//! Cards assembled and running: the packet path, fault rules, the trace, sockets and back ends.
//!
//! An [`Emulator`] has no threads and no clock, so tests run it in virtual time. A [`Server`] runs
//! one in real time for QEMU.

#![cfg_attr(test, allow(clippy::restriction, clippy::pedantic))]

mod back_ends;
mod capture;
mod commands;
pub mod control;
mod emulator;
mod engine;
mod error;
mod faults;
mod fields;
mod findings;
mod function_id;
mod held;
mod loans;
mod network;
mod output_file;
mod ports;
mod restrictions;
mod scenario;
mod server;
mod settings_file;
mod spelling;
mod trace;

pub use back_ends::BackEnd;
pub use cxemu_fw::{MAX_PORTS, MAX_SFS, MAX_VFS, Timeout, Timeouts};
pub use emulator::Emulator;
pub use error::{Error, Failure, Result};
pub use faults::{Direction, Rule, RuleError, RuleId, RuleReport};
pub use findings::{CommandName, Finding, FindingKind, ObjectName};
pub use function_id::{FunctionId, Target};
pub use network::Observation;
pub use ports::{Cable, CableState, PortReport, StationReport};
pub use restrictions::Restrictions;
pub use scenario::{GuestSettings, MAX_CARDS, Scenario};
pub use server::{Server, Sockets};
pub use settings_file::{Complaint, SettingsFile};
pub use spelling::{UnknownName, look_up, parse_number};
