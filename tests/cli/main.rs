//! The `cxemu` command as its users meet it.

mod endings;
mod guest;
mod preparation;
mod streams;
mod support;
