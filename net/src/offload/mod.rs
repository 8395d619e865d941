//! What a card does to plain Ethernet frames: checksums, segmentation, tags and the RSS hash.

mod inspection;
mod merge;
mod rewrite;
mod rss;
mod transmit;

pub use crate::checksum::{checksum, joined};
pub use crate::headers::{L3, L4};
pub use inspection::{Inspection, inspect};
pub use merge::Run;
pub use rewrite::{FieldChange, HeaderField, Tunnel};
pub use rss::toeplitz;
pub use transmit::{Malformed, Transmit};
