//! Flow tables: match a frame, count it, choose where it goes.
