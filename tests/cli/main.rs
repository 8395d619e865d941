//! The `cxemu` command as its users meet it.

mod cards;
mod control;
mod endings;
mod gallery;
mod guest;
mod kernels;
mod preparation;
mod serve;
mod streams;
mod support;
