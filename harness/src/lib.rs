//! What exercises a card: an in-process driver and the QEMU guest.

pub mod campaign;
pub mod driver;
pub mod gallery;
pub mod guest;
