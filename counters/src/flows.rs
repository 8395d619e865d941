//! Flow counters: packets and bytes that steering rules count.

use crate::Tally;
use cxemu_ifc::FlowCounterId;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The ids of counters that are allocated one at a time.
const SINGLE_IDS: Range<u32> = 1..1 << 16;
/// The ids of counters that are allocated in bulk.
const BULK_IDS: Range<u32> = 1 << 23..1 << 24;

/// Why a request about flow counters was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlowCounterError {
    #[error("a bulk of flow counters must be a power of two")]
    BadSize,
    #[error("there is no room for more flow counters")]
    Exhausted,
    #[error("no allocation of flow counters starts at this id")]
    NotAllocated,
    #[error("a rule still uses the flow counter")]
    InUse,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    len: u32,
    /// How many times rules name a counter of the block.
    holds: u64,
}

/// The flow counters of a function. Only those that have counted take memory.
#[derive(Clone, Debug, Default)]
pub struct FlowCounters {
    /// Allocations, by their first id.
    blocks: BTreeMap<u32, Block>,
    tallies: FxHashMap<FlowCounterId, Tally>,
    last_single: u32,
}

impl FlowCounters {
    /// Allocates `len` counters with consecutive ids, and gives the first, a multiple of `len`.
    pub fn allocate(&mut self, len: u32) -> Result<FlowCounterId, FlowCounterError> {
        if !len.is_power_of_two() {
            return Err(FlowCounterError::BadSize);
        }
        let first = if len == 1 { self.free_single() } else { self.free_bulk(len) };
        let first = first.ok_or(FlowCounterError::Exhausted)?;
        self.blocks.insert(first, Block { len, holds: 0 });
        Ok(FlowCounterId(first))
    }

    fn free_single(&mut self) -> Option<u32> {
        let next = self.last_single + 1;
        let mut ids = (next..SINGLE_IDS.end).chain(SINGLE_IDS.start..next);
        self.last_single = ids.find(|id| !self.blocks.contains_key(id))?;
        Some(self.last_single)
    }

    fn free_bulk(&self, len: u32) -> Option<u32> {
        let mut first = BULK_IDS.start.next_multiple_of(len);
        for (&start, block) in self.blocks.range(BULK_IDS) {
            if start.saturating_sub(first) >= len {
                break;
            }
            first = (start + block.len).next_multiple_of(len);
        }
        (first.checked_add(len)? <= BULK_IDS.end).then_some(first)
    }

    /// Frees the allocation that starts at `first`, unless a rule holds one of its counters.
    pub fn free(&mut self, first: FlowCounterId) -> Result<(), FlowCounterError> {
        let block = *self.blocks.get(&first.0).ok_or(FlowCounterError::NotAllocated)?;
        if block.holds > 0 {
            return Err(FlowCounterError::InUse);
        }
        self.blocks.remove(&first.0);
        (first.0..first.0 + block.len).for_each(|id| self.clear(FlowCounterId(id)));
        Ok(())
    }

    /// The first id of the allocation that `id` lies in.
    fn block_start(&self, id: FlowCounterId) -> Option<u32> {
        let (&first, block) = self.blocks.range(..=id.0).next_back()?;
        (id.0 - first < block.len).then_some(first)
    }

    fn block_mut(&mut self, id: FlowCounterId) -> Option<&mut Block> {
        self.blocks.get_mut(&self.block_start(id)?)
    }

    /// Whether the counter is allocated.
    pub fn contains(&self, id: FlowCounterId) -> bool {
        self.block_start(id).is_some()
    }

    /// Notes that a rule names the counter, which cannot be freed until [`Self::release`].
    pub fn hold(&mut self, id: FlowCounterId) {
        if let Some(block) = self.block_mut(id) {
            block.holds += 1;
        }
    }

    /// Undoes one [`Self::hold`].
    pub fn release(&mut self, id: FlowCounterId) {
        if let Some(block) = self.block_mut(id) {
            block.holds = block.holds.saturating_sub(1);
        }
    }

    /// Counts packets, if the counter is allocated.
    #[inline]
    pub fn add(&mut self, id: FlowCounterId, packets: u64, bytes: u64) {
        if let Some(tally) = self.tallies.get_mut(&id) {
            tally.add(packets, bytes);
        } else if self.contains(id) {
            self.tallies.insert(id, Tally { packets, bytes });
        }
    }

    /// What the counter has counted; zero if it is not allocated.
    pub fn tally(&self, id: FlowCounterId) -> Tally {
        self.tallies.get(&id).copied().unwrap_or_default()
    }

    /// Zeroes the counter.
    pub fn clear(&mut self, id: FlowCounterId) {
        self.tallies.remove(&id);
    }

    /// The first id and the length of each allocation.
    pub fn allocations(&self) -> impl Iterator<Item = (FlowCounterId, u32)> {
        self.blocks.iter().map(|(&first, block)| (FlowCounterId(first), block.len))
    }

    /// Every single counter, and those of a bulk that have counted, in order.
    pub(crate) fn listed(&self) -> BTreeSet<FlowCounterId> {
        let singles = self.allocations().filter(|&(_, len)| len == 1).map(|(id, _)| id);
        singles.chain(self.tallies.keys().copied()).collect()
    }
}
