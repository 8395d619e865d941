//! Frames and what carries them.

// What a guest or a frame holds must never cause a panic or lose bits unnoticed.
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::unreachable,
        clippy::indexing_slicing,
        clippy::string_slice,
        clippy::cast_possible_truncation,
        clippy::cast_possible_wrap,
        clippy::cast_sign_loss
    )
)]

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
