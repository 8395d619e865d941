//! A hash map whose keys all have the same number of words.
//!
//! Keys lie packed in one array, so 100,000 keys of one word take 1.4 MB and stay in cache.

#![expect(clippy::indexing_slicing, reason = "`starts` holds only the places of whole records")]

use std::hash::{BuildHasher, Hasher};

use az::SaturatingAs;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Maps keys of `width` words to numbers.
#[derive(Debug)]
pub(crate) struct Index {
    width: usize,
    /// Where each record starts.
    starts: HashTable<u32>,
    /// Records without gaps: a number, then its key.
    records: Vec<u32>,
    /// Random, so that the guest cannot choose keys that collide.
    seed: RandomState,
}

#[inline(always)]
fn hash(seed: &RandomState, key: impl Iterator<Item = u32>) -> u64 {
    let mut hasher = seed.build_hasher();
    key.for_each(|word| hasher.write_u32(word));
    hasher.finish()
}

#[inline(always)]
fn key_at(records: &[u32], width: usize, start: u32) -> impl Iterator<Item = u32> {
    records[start as usize + 1..][..width].iter().copied()
}

impl Index {
    pub(crate) fn new(width: usize) -> Self {
        Self { width, starts: HashTable::new(), records: Vec::new(), seed: RandomState::default() }
    }

    #[inline(always)]
    fn start(&self, key: impl Iterator<Item = u32> + Clone) -> Option<usize> {
        let matches = |&start: &u32| key_at(&self.records, self.width, start).eq(key.clone());
        self.starts.find(hash(&self.seed, key.clone()), matches).map(|&start| start as usize)
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: impl Iterator<Item = u32> + Clone) -> Option<u32> {
        self.start(key).map(|start| self.records[start])
    }

    pub(crate) fn insert(&mut self, key: &[u32], number: u32) {
        if let Some(start) = self.start(key.iter().copied()) {
            self.records[start] = number;
            return;
        }
        // The limit on entries keeps this far below 2^32.
        let start = self.records.len().saturating_as::<u32>();
        self.records.push(number);
        self.records.extend_from_slice(key);
        let hash_at = |&start: &u32| hash(&self.seed, key_at(&self.records, self.width, start));
        self.starts.insert_unique(hash_at(&start), start, hash_at);
    }

    pub(crate) fn remove(&mut self, key: &[u32]) {
        let Some(start) = self.start(key.iter().copied()) else { return };
        let last = self.records.len() - (1 + self.width);
        let hash_at = |&start: &u32| hash(&self.seed, key_at(&self.records, self.width, start));
        let (gap, moved) = (start.saturating_as::<u32>(), last.saturating_as::<u32>());
        if let Ok(entry) = self.starts.find_entry(hash_at(&gap), |&start| start == gap) {
            entry.remove();
        }
        if let Some(start) = self.starts.find_mut(hash_at(&moved), |&start| start == moved) {
            *start = gap;
        }
        self.records.copy_within(last.., start);
        self.records.truncate(last);
        // Otherwise groups filled and emptied in turn would each keep their peak memory.
        if self.records.capacity() > 4 * self.records.len() {
            self.records.shrink_to_fit();
            let hash_at = |&start: &u32| hash(&self.seed, key_at(&self.records, self.width, start));
            self.starts.shrink_to_fit(hash_at);
        }
    }
}
