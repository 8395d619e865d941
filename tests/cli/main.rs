//! The `cxemu` command as its users meet it.

mod cards;
#[path = "../common/mod.rs"]
mod common;
mod control;
mod endings;
mod gallery;
mod guest;
mod installation;
mod kernels;
mod manual;
mod preparation;
mod programs;
mod serve;
mod streams;
mod support;
mod trace;
