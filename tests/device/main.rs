//! The card as a driver sees it, in this process and in virtual time.
//!
//! Expected values come from the InfiniBand specification, from the drivers' source, or from
//! published observations of real cards, which the tests restate.

mod accounting;
mod atomics;
mod capture;
mod completion_queues;
mod contexts;
mod counter_sets;
mod datagrams;
mod dc;
mod errors;
mod eswitch;
mod ethernet;
mod faults;
mod findings;
mod flow_tables;
mod foreign_frames;
mod function;
mod hostile;
mod incidents;
mod lifetimes;
mod lossy_link;
mod memory_keys;
mod objects;
mod observer;
mod paging;
mod ports;
mod qp_states;
mod restrictions;
mod retransmission;
mod runs;
mod shared_receives;
mod sub_functions;
mod support;
mod transfers;
mod windows;
