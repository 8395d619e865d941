//! Cards assembled and running.
