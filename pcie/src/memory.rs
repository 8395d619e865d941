//! Guest memory as a function's DMA sees it.

use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering, fence};

use vm_memory::mmap::MmapRegionError;
use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::copy::{Caching, LAST_WORD, copy};
use crate::regions::{Region, Regions, Window};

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

#[derive(Debug, Default)]
struct Map {
    regions: Regions,
    /// One more than the address of the last access that found no memory, or zero.
    stray: AtomicU64,
}

/// A snapshot of the guest's DMA map. Clones are cheap and keep the mappings alive.
#[derive(Clone, Debug, Default)]
pub struct GuestMemory(Arc<Map>);

impl GuestMemory {
    /// `size` bytes of fresh memory at `start`, for a driver in this process.
    pub fn anonymous(start: DmaAddress, size: usize) -> Result<Self, MmapRegionError> {
        let window = Window::new(MmapRegion::new(size)?.into(), 0, size)?.into();
        Ok(Self::default().with_region(Region { start, writable: true, window }))
    }

    /// This map with `new`, in place of any mapping that it overlaps.
    pub(crate) fn with_region(&self, new: Region) -> Self {
        Self::of(self.0.regions.with(new))
    }

    /// This map with the mappings of `other` in the place of any that they overlap.
    #[must_use]
    pub fn with(&self, other: &Self) -> Self {
        let regions = other.0.regions.from(DmaAddress(0));
        regions.fold(self.clone(), |map, region| map.with_region(region.clone()))
    }

    /// This map without the mappings that overlap `size` bytes at `start`.
    pub(crate) fn without(&self, start: DmaAddress, size: u64) -> Self {
        Self::of(self.0.regions.without(start, size))
    }

    fn of(regions: Regions) -> Self {
        Self(Arc::new(Map { regions, stray: AtomicU64::default() }))
    }

    /// Whether nothing is mapped.
    pub fn is_empty(&self) -> bool {
        self.0.regions.is_empty()
    }

    /// Becomes a clone of `other`, at no cost if it is one already.
    #[inline]
    pub fn follow(&mut self, other: &Self) {
        if !Arc::ptr_eq(&self.0, &other.0) {
            *self = other.clone();
        }
    }

    /// As much of the `len` bytes at `address` as one mapping holds.
    #[inline(always)]
    fn piece(
        &self,
        address: DmaAddress,
        len: usize,
        direction: Direction,
    ) -> Result<VolatileSlice<'_>, DmaError> {
        self.0.regions.whole(address, len).map_or_else(|| self.search(address, len, direction), Ok)
    }

    #[inline(never)]
    fn search(
        &self,
        address: DmaAddress,
        len: usize,
        direction: Direction,
    ) -> Result<VolatileSlice<'_>, DmaError> {
        self.0.regions.piece(address, len, direction).ok_or_else(|| {
            // With nothing mapped the guest is gone, and no address is its driver's mistake.
            if !self.is_empty() {
                self.0.stray.store(address.0.saturating_add(1), Ordering::Relaxed);
            }
            DmaError(address)
        })
    }

    /// The last address since the previous call at which an access found no memory.
    #[inline]
    pub fn take_stray_access(&self) -> Option<DmaAddress> {
        let address = self.0.stray.load(Ordering::Relaxed).checked_sub(1)?;
        self.0.stray.store(0, Ordering::Relaxed);
        Some(DmaAddress(address))
    }

    /// Visits each mapped piece of a range, with the piece's offset in the range.
    #[inline(always)]
    fn pieces(
        &self,
        address: DmaAddress,
        len: usize,
        direction: Direction,
        mut visit: impl FnMut(usize, VolatileSlice<'_>) -> Result<(), DmaError>,
    ) -> Result<(), DmaError> {
        match self.0.regions.whole(address, len) {
            Some(whole) => visit(0, whole),
            None => self.search_pieces(address, len, direction, visit),
        }
    }

    #[cold]
    #[inline(never)]
    fn search_pieces(
        &self,
        address: DmaAddress,
        len: usize,
        direction: Direction,
        mut visit: impl FnMut(usize, VolatileSlice<'_>) -> Result<(), DmaError>,
    ) -> Result<(), DmaError> {
        let mut done = 0;
        while done < len {
            let piece = self.search(address + done as u64, len - done, direction)?;
            visit(done, piece)?;
            done += piece.len();
        }
        Ok(())
    }

    /// Checks that an access would succeed.
    #[inline(always)]
    pub fn check(&self, at: DmaAddress, len: usize, direction: Direction) -> Result<(), DmaError> {
        self.pieces(at, len, direction, |_, _| Ok(()))
    }

    /// Fills `bytes` from the guest.
    #[inline(always)]
    pub fn read(&self, address: DmaAddress, bytes: &mut [u8]) -> Result<(), DmaError> {
        self.pieces(
            address,
            bytes.len(),
            Direction::Read,
            #[inline(always)]
            move |done, piece| {
                piece.copy_to_volatile_slice(bytes.get_mut(done..).unwrap_or_default().into());
                Ok(())
            },
        )
    }

    /// Writes `bytes` to the guest.
    #[inline(always)]
    pub fn write(&self, address: DmaAddress, bytes: &[u8]) -> Result<(), DmaError> {
        self.pieces(
            address,
            bytes.len(),
            Direction::Write,
            #[inline(always)]
            move |done, piece| {
                piece.copy_from(bytes.get(done..).unwrap_or_default());
                Ok(())
            },
        )
    }

    /// Writes a packet's bytes to the guest, the last ones last.
    #[inline]
    pub fn deliver(&self, address: DmaAddress, bytes: &[u8]) -> Result<(), DmaError> {
        let (body, last) = bytes.split_at(bytes.len().saturating_sub(LAST_WORD));
        self.write(address, body)?;
        fence(Ordering::Release);
        self.write(address + body.len() as u64, last)
    }

    /// Reads one structure.
    #[inline(always)]
    pub fn read_value<T: FromBytes + IntoBytes>(&self, at: DmaAddress) -> Result<T, DmaError> {
        let mut value = T::new_zeroed();
        self.read(at, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Writes an entry whose last byte hands it to the guest, and that byte last.
    #[inline(always)]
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
    #[inline(always)]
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
    #[inline(always)]
    pub fn copy_from(
        &self,
        to: DmaAddress,
        source: &Self,
        from: DmaAddress,
        len: usize,
        caching: Caching,
    ) -> Result<(), DmaError> {
        source.pieces(
            from,
            len,
            Direction::Read,
            #[inline(always)]
            move |taken, bytes| {
                let to = to + taken as u64;
                self.pieces(
                    to,
                    bytes.len(),
                    Direction::Write,
                    #[inline(always)]
                    move |done, target| {
                        let bytes =
                            bytes.subslice(done, target.len()).map_err(|_| DmaError(from))?;
                        copy(bytes, target, caching);
                        Ok(())
                    },
                )
            },
        )
    }
}
