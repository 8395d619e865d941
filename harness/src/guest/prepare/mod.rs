//! Builds the cache's entries from Debian's packages, with no privilege.

mod bzimage;
mod debian;
pub(super) mod image;
pub(super) mod kernel;
pub(super) mod qemu;
pub(super) mod tools;

pub use debian::Package;

/// Part of every entry's recipe. Raise it when the code builds entries differently.
const FORMAT: &str = "1";
