//! RoCE v2 packets as bytes.

mod encode;
