//! The flow tables, through their public interface.

mod card;
mod changes;
mod fields;
mod model;
mod walks;
