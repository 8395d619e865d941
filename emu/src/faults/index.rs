//! Finds the few rules that can match at a site, however many there are.

use std::ops::RangeInclusive;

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
    PacketPsn,
}

/// Headings, each with a range of its numbers.
pub(super) type Query<'a> = &'a [(Heading, RangeInclusive<u32>)];

fn key(heading: Heading, number: u32) -> u64 {
    (heading as u64) << 32 | u64::from(number)
}

/// The places of rules in their list.
#[derive(Default)]
pub(super) struct Index {
    /// Sorted.
    entries: Vec<(u64, usize)>,
    /// A bit for each heading that has any.
    used: u16,
}

impl Index {
    pub fn new(rules: impl Iterator<Item = (Heading, u32)>) -> Self {
        let mut index = Self::default();
        for (place, (heading, number)) in rules.enumerate() {
            index.entries.push((key(heading, number), place));
            index.used |= 1 << heading as u16;
        }
        index.entries.sort_unstable();
        index
    }

    #[inline]
    pub fn has_any(&self, headings: &[Heading]) -> bool {
        headings.iter().any(|heading| self.used >> *heading as u16 & 1 != 0)
    }

    /// The rules that `query` covers, in the order of their list.
    #[inline]
    pub fn find(&self, query: Query) -> SmallVec<[usize; 4]> {
        let mut places = SmallVec::new();
        for (heading, numbers) in query.iter().filter(|(heading, _)| self.has_any(&[*heading])) {
            let (first, last) = (key(*heading, *numbers.start()), key(*heading, *numbers.end()));
            let (_, from) =
                self.entries.split_at(self.entries.partition_point(|(key, _)| *key < first));
            places.extend(from.iter().take_while(|(key, _)| *key <= last).map(|(_, place)| *place));
        }
        places.sort_unstable();
        places
    }
}
