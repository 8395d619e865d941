//! The data path: queues, memory keys and the RoCE transport.

pub mod congestion;
