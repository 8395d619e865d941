//! Entries that share a mask, found by one hash lookup.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry as Slot;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use cxemu_ifc::{FteMatchParam, FteMatchSetLyr24, Layout};
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::key::{Key, WORDS};
use crate::{Error, Result, Rule};

/// The words of a key in which a group's mask has bits, masked.
type Value = SmallVec<[u32; 4]>;

#[derive(Debug)]
struct Entry {
    index: u32,
    rule: Rule,
}

/// Entries that share a mask.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) indices: RangeInclusive<u32>,
    /// The position and bits of each word of the mask that is not zero.
    words: Vec<(usize, u32)>,
    /// For each value, its entry with the lowest index.
    winners: HashMap<Value, Entry>,
    /// Entries that repeat the value of one with a lower index, as the driver's may.
    shadowed: BTreeMap<(Value, u32), Rule>,
    values: BTreeMap<u32, Value>,
    mask: Box<FteMatchParam>,
}

fn is_within(value: &FteMatchParam, mask: &FteMatchParam) -> bool {
    value.0.iter().zip(&mask.0).fold(0, |stray, (value, mask)| stray | value & !mask) == 0
}

impl Group {
    /// An empty group. Bit n of `sections` enables section n of `mask`.
    pub(crate) fn new(
        indices: RangeInclusive<u32>,
        sections: u8,
        mask: &FteMatchParam,
    ) -> Result<Self> {
        static SUPPORTED: LazyLock<FteMatchParam> = LazyLock::new(Key::supported);
        let masked = (mask.0.chunks(FteMatchSetLyr24::SIZE).enumerate())
            .filter(|(_, section)| section.iter().any(|&byte| byte != 0))
            .fold(0_u8, |masked, (number, _)| masked | 1 << number);
        if masked & !sections != 0 {
            return Err(Error::SectionNotEnabled);
        }
        if sections & !masked & 1 != 0 {
            return Err(Error::EmptyOuterMask);
        }
        if !is_within(mask, &SUPPORTED) {
            return Err(Error::UnsupportedField);
        }
        let words = Key::from(mask).words().into_iter().enumerate();
        Ok(Self {
            indices,
            words: words.filter(|&(_, bits)| bits != 0).collect(),
            winners: HashMap::default(),
            shadowed: BTreeMap::new(),
            values: BTreeMap::new(),
            mask: Box::new(*mask),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    #[inline(always)]
    fn select<'a>(&self, key: &[u32; WORDS], buffer: &'a mut [u32; WORDS]) -> &'a [u32] {
        for (selected, &(position, bits)) in buffer.iter_mut().zip(&self.words) {
            *selected = key[position] & bits;
        }
        &buffer[..self.words.len()]
    }

    /// The rule of the first entry that matches `key`.
    #[inline]
    pub(crate) fn find(&self, key: &[u32; WORDS], buffer: &mut [u32; WORDS]) -> Option<&Rule> {
        self.winners.get(self.select(key, buffer)).map(|entry| &entry.rule)
    }

    pub(crate) fn rule_mut(&mut self, index: u32) -> Result<&mut Rule> {
        let value = self.values.get(&index).ok_or(Error::NoEntry)?;
        match self.winners.get_mut(value) {
            Some(winner) if winner.index == index => Ok(&mut winner.rule),
            _ => self.shadowed.get_mut(&(value.clone(), index)).ok_or(Error::NoEntry),
        }
    }

    pub(crate) fn insert(&mut self, index: u32, value: &FteMatchParam, rule: Rule) -> Result<()> {
        if !self.indices.contains(&index) {
            return Err(Error::IndexOutsideGroup);
        }
        if !is_within(value, &self.mask) {
            return Err(Error::ValueOutsideMask);
        }
        if self.values.contains_key(&index) {
            return Err(Error::EntryExists);
        }
        let value = Value::from_slice(self.select(&Key::from(value).words(), &mut [0; WORDS]));
        self.values.insert(index, value.clone());
        let mut entry = Entry { index, rule };
        match self.winners.entry(value) {
            Slot::Vacant(slot) => _ = slot.insert(entry),
            Slot::Occupied(mut winner) => {
                if index < winner.get().index {
                    mem::swap(winner.get_mut(), &mut entry);
                }
                self.shadowed.insert((winner.key().clone(), entry.index), entry.rule);
            }
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, index: u32) -> Result<Rule> {
        let value = self.values.remove(&index).ok_or(Error::NoEntry)?;
        if let Some(rule) = self.shadowed.remove(&(value.clone(), index)) {
            return Ok(rule);
        }
        let heirs = (value.clone(), index)..=(value.clone(), u32::MAX);
        let removed = match self.shadowed.extract_if(heirs, |_, _| true).next() {
            Some(((_, index), rule)) => self.winners.insert(value, Entry { index, rule }),
            None => self.winners.remove(&value),
        };
        // Otherwise groups filled and emptied in turn would each keep their peak memory.
        if self.winners.capacity() > 8 * self.winners.len().max(8) {
            self.winners.shrink_to(2 * self.winners.len());
        }
        removed.map(|entry| entry.rule).ok_or(Error::NoEntry)
    }
}
