//! Frames and what carries them.

mod packet;
mod payload;
mod roce;
mod time;

pub use packet::{Mac, Packet, Train};
pub use payload::{Payload, Span};
pub use roce::*;
pub use time::Time;
