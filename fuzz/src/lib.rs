//! Fuzz targets. Each gives its input to a fresh card, which must not panic, hang or run out of
//! memory, and must work after a reset. See docs/robustness.md.

mod commands;
mod ethernet;
mod files;
mod frames;
mod queues;
mod text;
mod world;

pub use commands::{commands, encode_command};
pub use files::files;
pub use frames::frames;
pub use queues::{queues, registers};
pub use text::{control, rules};

/// What most inputs are made of: a word, a place for it, and what to do.
#[derive(Clone, Copy)]
struct Step {
    action: u8,
    place: u16,
    word: u32,
}

impl Step {
    fn all(input: &[u8]) -> impl Iterator<Item = Self> {
        input.as_chunks().0.iter().map(|&[action, p, q, word @ ..]: &[u8; 7]| Self {
            action,
            place: u16::from_be_bytes([p, q]),
            word: u32::from_be_bytes(word),
        })
    }

    fn bytes(self) -> Vec<u8> {
        [&[self.action][..], &self.place.to_be_bytes(), &self.word.to_be_bytes()].concat()
    }

    /// Puts the word in `bytes`, at its place modulo their length.
    fn patch(self, bytes: &mut [u8]) {
        let words = bytes.as_chunks_mut().0;
        if let Some(place) = usize::from(self.place).checked_rem(words.len()) {
            words[place] = self.word.to_be_bytes();
        }
    }
}
