//! Frames and what carries them.

#![cfg_attr(test, allow(clippy::restriction, clippy::pedantic))]

mod checksum;
mod headers;
pub mod offload;
mod owned;
mod packet;
mod pause;
mod payload;
mod port;
mod rate;
mod roce;
mod switch;
mod time;
pub mod wire;

pub use cxemu_counters::PRIORITIES;
pub use owned::OwnedPacket;
pub use packet::{Mac, Packet, Particulars, Train};
pub use pause::{Pause, Quanta};
pub use payload::{Payload, Span};
pub use port::{PauseSettings, Port};
pub use rate::Rate;
pub use roce::*;
pub use switch::{LinkSettings, PortId, PortStatistics, Switch};
pub use time::Time;
