//! Plain Ethernet: send queues, receive queues, and the way from a TIR to a receive queue.

mod rq;
mod rss;
mod sq;

pub use rq::Rq;
pub use rss::Rqt;
pub use sq::Sq;
