//! Entries that share a mask, found by one hash lookup.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use cxemu_ifc::{FteMatchParam, FteMatchSetLyr24, Layout};
use smallvec::SmallVec;

use crate::index::Index;
use crate::key::{Key, WORDS};
use crate::rule_pool::RuleId;
use crate::{Error, Result};

/// The words of a key in which a group's mask has bits, masked.
type Value = SmallVec<[u32; 4]>;

/// Entries that share a mask.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) indices: RangeInclusive<u32>,
    mask: Box<FteMatchParam>,
    /// The position and bits of each word of the mask that is not zero.
    words: Vec<(usize, u32)>,
    entries: BTreeMap<u32, (Value, RuleId)>,
    /// The entries by value. The driver may give several the same one.
    by_value: BTreeSet<(Value, u32)>,
    /// For each value, the rule of its entry with the lowest index.
    winners: Index,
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
        let words = (*Key::from(mask).words()).into_iter().enumerate();
        let words: Vec<_> = words.filter(|&(_, bits)| bits != 0).collect();
        Ok(Self {
            indices,
            mask: Box::new(*mask),
            entries: BTreeMap::new(),
            by_value: BTreeSet::new(),
            winners: Index::new(words.len()),
            words,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the positions were found in a key")]
    fn select(&self, key: &[u32; WORDS]) -> impl Iterator<Item = u32> + Clone {
        self.words.iter().map(|&(position, bits)| key[position] & bits)
    }

    /// The rule of the first entry that matches `key`.
    #[inline]
    pub(crate) fn find(&self, key: &[u32; WORDS]) -> Option<RuleId> {
        self.winners.get(self.select(key)).map(RuleId)
    }

    pub(crate) fn rule(&self, index: u32) -> Result<RuleId> {
        self.entries.get(&index).map(|&(_, rule)| rule).ok_or(Error::NoEntry)
    }

    /// Checks that [`Self::insert`] may be called.
    pub(crate) fn check(&self, index: u32, value: &FteMatchParam) -> Result<()> {
        if !self.indices.contains(&index) {
            Err(Error::IndexOutsideGroup)
        } else if !is_within(value, &self.mask) {
            Err(Error::ValueOutsideMask)
        } else if self.entries.contains_key(&index) {
            Err(Error::EntryExists)
        } else {
            Ok(())
        }
    }

    pub(crate) fn insert(&mut self, index: u32, value: &FteMatchParam, rule: RuleId) {
        let value: Value = self.select(Key::from(value).words()).collect();
        self.entries.insert(index, (value.clone(), rule));
        self.by_value.insert((value.clone(), index));
        self.elect(&value);
    }

    pub(crate) fn replace(&mut self, index: u32, new: RuleId) -> Result<()> {
        let (value, rule) = self.entries.get_mut(&index).ok_or(Error::NoEntry)?;
        *rule = new;
        let value = value.clone();
        self.elect(&value);
        Ok(())
    }

    pub(crate) fn remove(&mut self, index: u32) -> Result<RuleId> {
        let (value, rule) = self.entries.remove(&index).ok_or(Error::NoEntry)?;
        self.by_value.remove(&(value.clone(), index));
        self.elect(&value);
        Ok(rule)
    }

    /// Brings the winner of `value` up to date.
    fn elect(&mut self, value: &Value) {
        let first = self.by_value.range((value.clone(), 0)..=(value.clone(), u32::MAX)).next();
        match first.and_then(|(_, index)| self.entries.get(index)) {
            Some((_, rule)) => self.winners.insert(value, rule.0),
            None => self.winners.remove(value),
        }
    }
}
