//! Frames and what carries them.
