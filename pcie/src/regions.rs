//! The ranges of bus addresses at which a guest has memory.

use std::ops::Bound;
use std::sync::Arc;

use immutable_chunkmap::map::Map;
use vm_memory::mmap::MmapRegionError;
use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};

use crate::{Direction, DmaAddress};

/// With more regions than this there is an IOMMU, and no one of them has most of the accesses.
const FEW: usize = 64;

/// A part of one of the host's mappings.
#[derive(Debug)]
pub(crate) struct Window {
    part: MmapRegion,
    _whole: Arc<MmapRegion>,
}

impl Window {
    /// The `size` bytes at `offset`, which must be that of a page.
    pub fn new(
        whole: Arc<MmapRegion>,
        offset: usize,
        size: usize,
    ) -> Result<Self, MmapRegionError> {
        let bytes = whole.get_slice(offset, size).or(Err(MmapRegionError::MappingPastEof))?;
        let start = bytes.ptr_guard_mut().as_ptr();
        // SAFETY: the bytes lie in `whole`, which stays mapped for as long as the window holds it.
        let part = unsafe { MmapRegion::build_raw(start, size, whole.prot(), whole.flags()) }?;
        Ok(Self { part, _whole: whole })
    }
}

/// A window at its place on the bus.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub start: DmaAddress,
    pub writable: bool,
    pub window: Arc<Window>,
}

impl Region {
    fn end(&self) -> u64 {
        self.start.0.saturating_add(self.window.part.size() as u64)
    }

    #[inline(always)]
    fn offset(&self, at: DmaAddress) -> Option<usize> {
        usize::try_from(at.0.wrapping_sub(self.start.0)).ok()
    }
}

/// Regions of which no two overlap. An IOMMU makes one for each page, so a changed copy shares
/// nearly all of its memory with the original.
#[derive(Clone, Debug, Default)]
pub(crate) struct Regions {
    by_end: Map<u64, Region, 32>,
    /// The largest that can be written, in which most accesses fall.
    largest: Option<Region>,
}

impl Regions {
    fn of(by_end: Map<u64, Region, 32>) -> Self {
        let candidates = by_end.into_iter().take(if by_end.len() <= FEW { FEW } else { 0 });
        let writable = candidates.map(|(_, region)| region).filter(|region| region.writable);
        Self { largest: writable.max_by_key(|region| region.window.part.size()).cloned(), by_end }
    }

    pub fn is_empty(&self) -> bool {
        self.by_end.len() == 0
    }

    /// Those that end after `address`, in order.
    pub fn from(&self, address: DmaAddress) -> impl Iterator<Item = &Region> {
        self.by_end.range((Bound::Excluded(address.0), Bound::Unbounded)).map(|(_, region)| region)
    }

    /// These with `new`, in place of any that it overlaps.
    pub fn with(&self, new: Region) -> Self {
        Self::of(self.apart_from(new.start, new.end()).insert(new.end(), new).0)
    }

    /// These without any that overlap `size` bytes at `start`.
    pub fn without(&self, start: DmaAddress, size: u64) -> Self {
        Self::of(self.apart_from(start, start.0.saturating_add(size)))
    }

    fn apart_from(&self, start: DmaAddress, end: u64) -> Map<u64, Region, 32> {
        let overlapping = self.from(start).take_while(|region| region.start.0 < end);
        self.by_end.remove_many(overlapping.map(Region::end))
    }

    /// The `len` bytes at `address`, if the largest region holds them all.
    #[inline(always)]
    pub fn whole(&self, address: DmaAddress, len: usize) -> Option<VolatileSlice<'_>> {
        let region = self.largest.as_ref()?;
        region.window.part.get_slice(region.offset(address)?, len).ok()
    }

    /// As much of the `len` bytes at `address` as one region holds.
    pub fn piece(
        &self,
        address: DmaAddress,
        len: usize,
        direction: Direction,
    ) -> Option<VolatileSlice<'_>> {
        let region = self.from(address).next()?;
        let (part, offset) = (&region.window.part, region.offset(address)?);
        let left = part.size().checked_sub(offset).filter(|left| *left > 0)?;
        let allowed = region.writable || direction == Direction::Read;
        part.get_slice(offset, len.min(left)).ok().filter(|_| allowed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PAGE: usize = 4096;
    const PAGES: usize = 400;

    fn address(page: usize) -> DmaAddress {
        DmaAddress((page * PAGE) as u64)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// The model is a list of ranges of pages, each with its first page in the host's mapping.
        #[test]
        fn each_page_leads_where_it_was_last_mapped(
            changes in prop::collection::vec((0..PAGES, 1..4usize, prop::option::weighted(0.8, 0..50usize), any::<bool>()), 0..600),
        ) {
            let whole = Arc::new(MmapRegion::new(60 * PAGE).unwrap());
            let (mut regions, mut model) = (Regions::default(), Vec::<(std::ops::Range<usize>, _, _)>::new());
            for (first, count, target, writable) in changes {
                model.retain(|(pages, ..)| pages.end <= first || pages.start >= first + count);
                regions = match target {
                    None => regions.without(address(first), (count * PAGE) as u64),
                    Some(target) => {
                        model.push((first..first + count, target, writable));
                        let window = Window::new(whole.clone(), target * PAGE, count * PAGE).unwrap();
                        regions.with(Region { start: address(first), writable, window: window.into() })
                    }
                };
            }
            let place = |bytes: VolatileSlice| (bytes.ptr_guard().as_ptr().addr() - whole.as_ptr().addr()) / PAGE;
            for page in 0..PAGES + 4 {
                let found = model.iter().find(|(pages, ..)| pages.contains(&page));
                let read = found.map(|(pages, target, _)| target + page - pages.start);
                let written = read.filter(|_| found.unwrap().2);
                prop_assert_eq!(regions.piece(address(page), 1, Direction::Read).map(place), read);
                prop_assert_eq!(regions.piece(address(page), 1, Direction::Write).map(place), written);
                prop_assert!([None, written].contains(&regions.whole(address(page), 1).map(place)));
            }
        }
    }
}
