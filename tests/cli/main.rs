//! The `cxemu` command as its users meet it.

mod cards;
mod control;
mod endings;
mod guest;
mod preparation;
mod serve;
mod streams;
mod support;
