//! The flow tables, through their public interface.

#![allow(clippy::restriction, clippy::pedantic)]

mod card;
mod changes;
mod fields;
mod model;
mod walks;
