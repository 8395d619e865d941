//! Builds the cache's entries from Debian's packages, with no privilege.

mod alternatives;
mod bzimage;
mod config;
mod debian;
pub(super) mod driver;
mod edit;
pub(super) mod image;
pub(super) mod kernel;
pub(super) mod kernel_files;
pub(super) mod qemu;
mod source;
mod toolchain;
pub(super) mod tools;
mod tree;

pub use debian::Package;
pub(super) use debian::versions;
pub use edit::Edit;

/// Part of every entry's recipe. Raise it when the code builds entries differently.
const FORMAT: &str = "1";
