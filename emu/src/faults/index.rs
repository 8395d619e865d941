//! Finds the few rules that can match at a site, however many there are.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// What a rule is filed under: its site, and the one of its conditions that most narrows it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Heading {
    Command,
    Startup,
    Timer,
    AnyQueue,
    Queue,
    AnyPacket,
    PacketQp,
    /// The low five bits of the opcode.
    PacketOperation,
    /// The block of PSNs.
    PacketPsns,
}

/// A heading, and a number under it: zero where the heading needs none.
pub(super) type Label = (Heading, u32);

#[inline]
fn key((heading, number): Label) -> u64 {
    (heading as u64) << 32 | u64::from(number)
}

/// The places of rules in their list.
#[derive(Default)]
pub(super) struct Index {
    places: FxHashMap<u64, SmallVec<[usize; 2]>>,
    /// A bit for each heading that has any.
    used: u16,
}

impl Index {
    pub fn add(&mut self, label: Label, place: usize) {
        self.places.entry(key(label)).or_default().push(place);
        self.used |= 1 << label.0 as u16;
    }

    #[inline]
    pub fn has_any(&self, headings: &[Heading]) -> bool {
        headings.iter().any(|heading| self.used >> *heading as u16 & 1 != 0)
    }

    /// The rules that have this label.
    #[inline]
    pub fn under(&self, label: Label) -> &[usize] {
        if !self.has_any(&[label.0]) {
            return &[];
        }
        self.places.get(&key(label)).map_or(&[], SmallVec::as_slice)
    }

    /// The rules that have any of these labels, in the order of their list.
    #[inline]
    pub fn find(&self, labels: impl IntoIterator<Item = Label>) -> SmallVec<[usize; 4]> {
        let mut places = SmallVec::new();
        labels.into_iter().for_each(|label| places.extend_from_slice(self.under(label)));
        places.sort_unstable();
        places
    }
}
