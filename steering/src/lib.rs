//! Flow tables: match a frame, count it, choose where it goes.
//!
//! A table holds groups. A group has one mask and a range of the table's indices, and holds
//! entries. An entry is a value under that mask and a [`Rule`]. The entry with the lowest index
//! that matches a packet decides; with none, the packet goes on to the table's miss table.

#![cfg_attr(test, allow(clippy::restriction, clippy::pedantic))]

mod error;
mod group;
mod index;
mod key;
mod references;
mod rewrite;
mod rule;
mod rule_pool;
mod source;
mod table;
mod tables;
mod walk;

pub use error::{Error, Result};
pub use rewrite::Rewrite;
pub use rule::{Rule, Target};
pub use source::{Source, VportAddress};
pub use table::{Miss, Table, TableRef};
pub use tables::Steering;
pub use walk::Verdict;

/// How much a function's tables can hold, as powers of two.
pub mod limits {
    /// Indices in a table. Only entries that exist take memory.
    pub const LOG_TABLE_SIZE: u8 = 22;
    /// Tables of each type.
    pub const LOG_TABLES: u8 = 12;
    /// Groups in the tables of each type, which bounds the hash lookups for one packet.
    pub const LOG_GROUPS: u8 = 14;
    /// Entries in the tables of each type.
    pub const LOG_ENTRIES: u8 = 22;
    /// Destinations of an entry.
    pub const LOG_DESTINATIONS: u8 = 6;
    /// Counters of an entry.
    pub const LOG_COUNTERS: u8 = 3;
    /// Rewrites.
    pub const LOG_REWRITES: u8 = 12;
}
