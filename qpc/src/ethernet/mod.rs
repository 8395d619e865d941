//! Plain Ethernet: send queues, receive queues, and the way from a TIR to a receive queue.

mod delivery;
mod rq;
mod rss;
mod sq;
mod strides;

pub use rq::Rq;
pub use rss::Rqt;
pub use sq::Sq;
pub use strides::Strides;
