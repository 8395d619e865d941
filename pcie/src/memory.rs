//! Guest memory as a function's DMA sees it.

use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

use vm_memory::mmap::MmapRegionError;
use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::copy::{Caching, copy};

/// An address on the bus: a guest-physical address, or an I/O virtual one behind an IOMMU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DmaAddress(pub u64);

impl Add<u64> for DmaAddress {
    type Output = Self;

    /// Wraps, since the guest chooses both terms; the access then fails its own check.
    #[inline]
    fn add(self, offset: u64) -> Self {
        Self(self.0.wrapping_add(offset))
    }
}

/// An access to an address where the guest has no memory, or none that the device may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("DMA outside guest memory at {:#x}", .0.0)]
pub struct DmaError(pub DmaAddress);

/// What a DMA does to guest memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

#[derive(Clone, Debug)]
struct Region {
    start: u64,
    size: u64,
    writable: bool,
    mapping: Arc<MmapRegion>,
}

/// A snapshot of the guest's DMA map. Clones are cheap and keep the mappings alive.
#[derive(Clone, Debug, Default)]
pub struct GuestMemory {
    /// Sorted by address; no two overlap.
    regions: Arc<[Region]>,
    /// One more than the address of the last access that found no memory, or zero.
    stray: Arc<AtomicU64>,
}

impl GuestMemory {
    /// `size` bytes of fresh memory at `start`, for a driver in this process.
    pub fn anonymous(start: DmaAddress, size: usize) -> Result<Self, MmapRegionError> {
        Ok(Self::default().with_mapping(start, MmapRegion::new(size)?, true))
    }

    /// This map with `mapping` at `start`, in place of any mapping that it overlaps.
    #[must_use]
    pub fn with_mapping(&self, start: DmaAddress, mapping: MmapRegion, writable: bool) -> Self {
        let size = mapping.size() as u64;
        let mut regions = self.without(start, size).regions.to_vec();
        let place = regions.partition_point(|region| region.start < start.0);
        regions.insert(place, Region { start: start.0, size, writable, mapping: mapping.into() });
        Self { regions: regions.into(), stray: Arc::default() }
    }

    /// This map without the mappings that overlap `size` bytes at `start`.
    #[must_use]
    pub fn without(&self, start: DmaAddress, size: u64) -> Self {
        let apart = |region: &&Region| {
            region.start >= start.0.saturating_add(size)
                || region.start.saturating_add(region.size) <= start.0
        };
        Self {
            regions: self.regions.iter().filter(apart).cloned().collect(),
            stray: Arc::default(),
        }
    }

    /// Whether nothing is mapped.
    pub fn is_empty(&self) -> bool {
        self.regions.is_empty()
    }

    /// As much of the `len` bytes at `address` as one mapping holds.
    #[inline]
    fn piece(
        &self,
        address: DmaAddress,
        len: usize,
        direction: Direction,
    ) -> Result<VolatileSlice<'_>, DmaError> {
        let after = self.regions.partition_point(|region| region.start <= address.0);
        let found = self.regions.get(after.wrapping_sub(1)).and_then(|region| {
            let offset = address.0 - region.start;
            if offset >= region.size || (direction == Direction::Write && !region.writable) {
                return None;
            }
            let len = len.min((region.size - offset) as usize);
            region.mapping.get_slice(offset as usize, len).ok()
        });
        found.ok_or_else(|| self.miss(address))
    }

    #[cold]
    fn miss(&self, address: DmaAddress) -> DmaError {
        // With nothing mapped the guest is gone, and no address is its driver's mistake.
        if !self.is_empty() {
            self.stray.store(address.0.saturating_add(1), Ordering::Relaxed);
        }
        DmaError(address)
    }

    /// The last address since the previous call at which an access found no memory.
    #[inline]
    pub fn take_stray_access(&self) -> Option<DmaAddress> {
        let address = self.stray.load(Ordering::Relaxed).checked_sub(1)?;
        self.stray.store(0, Ordering::Relaxed);
        Some(DmaAddress(address))
    }

    /// Visits each mapped piece of a range, with the piece's offset in the range.
    #[inline]
    fn pieces(
        &self,
        address: DmaAddress,
        len: usize,
        direction: Direction,
        mut visit: impl FnMut(usize, VolatileSlice<'_>) -> Result<(), DmaError>,
    ) -> Result<(), DmaError> {
        let mut done = 0;
        while done < len {
            let piece = self.piece(address + done as u64, len - done, direction)?;
            visit(done, piece)?;
            done += piece.len();
        }
        Ok(())
    }

    /// Checks that an access would succeed.
    #[inline]
    pub fn check(&self, at: DmaAddress, len: usize, direction: Direction) -> Result<(), DmaError> {
        self.pieces(at, len, direction, |_, _| Ok(()))
    }

    /// Fills `bytes` from the guest.
    #[inline]
    pub fn read(&self, address: DmaAddress, bytes: &mut [u8]) -> Result<(), DmaError> {
        self.pieces(address, bytes.len(), Direction::Read, |done, piece| {
            piece.copy_to(&mut bytes[done..]);
            Ok(())
        })
    }

    /// Writes `bytes` to the guest.
    #[inline]
    pub fn write(&self, address: DmaAddress, bytes: &[u8]) -> Result<(), DmaError> {
        self.pieces(address, bytes.len(), Direction::Write, |done, piece| {
            piece.copy_from(&bytes[done..]);
            Ok(())
        })
    }

    /// Reads one structure.
    #[inline]
    pub fn read_value<T: FromBytes + IntoBytes>(&self, at: DmaAddress) -> Result<T, DmaError> {
        let mut value = T::new_zeroed();
        self.read(at, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Writes an entry whose last byte hands it to the guest, and that byte last.
    #[inline]
    pub fn publish<T: IntoBytes + Immutable>(
        &self,
        address: DmaAddress,
        entry: &T,
    ) -> Result<(), DmaError> {
        let Some((owner, body)) = entry.as_bytes().split_last() else { return Ok(()) };
        self.write(address, body)?;
        let last = address + body.len() as u64;
        let piece = self.piece(last, 1, Direction::Write)?;
        let byte: &AtomicU8 = piece.get_atomic_ref(0).map_err(|_| DmaError(last))?;
        byte.store(*owner, Ordering::Release);
        Ok(())
    }

    /// Reads an aligned big-endian word, before anything that the word announces.
    #[inline]
    pub fn load_be32(&self, address: DmaAddress) -> Result<u32, DmaError> {
        let piece = self.piece(address, 4, Direction::Read)?;
        let word: &AtomicU32 = piece.get_atomic_ref(0).map_err(|_| DmaError(address))?;
        Ok(u32::from_be(word.load(Ordering::Acquire)))
    }

    /// Atomically replaces an aligned word of the host's byte order, and returns what it held.
    pub fn update_u64(
        &self,
        address: DmaAddress,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, DmaError> {
        let piece = self.piece(address, 8, Direction::Write)?;
        let word: &AtomicU64 = piece.get_atomic_ref(0).map_err(|_| DmaError(address))?;
        Ok(word.update(Ordering::SeqCst, Ordering::SeqCst, change))
    }

    /// Copies `len` bytes from `source`'s guest to this one, with no buffer in between.
    #[inline]
    pub fn copy_from(
        &self,
        to: DmaAddress,
        source: &Self,
        from: DmaAddress,
        len: usize,
        caching: Caching,
    ) -> Result<(), DmaError> {
        source.pieces(from, len, Direction::Read, |taken, bytes| {
            self.pieces(to + taken as u64, bytes.len(), Direction::Write, |done, target| {
                copy(bytes.offset(done).map_err(|_| DmaError(from))?, target, caching);
                Ok(())
            })
        })
    }
}
