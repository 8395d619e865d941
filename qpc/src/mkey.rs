//! One memory key, and how it translates an offset in its region.

use az::SaturatingAs;
use cxemu_ifc::{AccessMode, DataSegment, Layout, MemoryKey, Mkc, RepeatBlock, RepeatEntry};
use cxemu_net::Span;
use cxemu_pcie::{DmaAddress, DmaError};

use crate::Share;
use crate::keys::{Access, KeyError};

/// Where the function's own DMA finds BAR0, and in it the device memory. No guest has memory there.
pub const OWN_BAR: DmaAddress = DmaAddress(0xffff_fffe_0000_0000);
/// The low bits of a page's entry, which say that it is there to be read and to be written.
const READABLE: u64 = 1;
const WRITABLE: u64 = 2;

/// The entry of a page that is there for every access.
pub fn present_page(address: DmaAddress) -> [u8; 8] {
    (address.0 | READABLE | WRITABLE).to_be_bytes()
}

/// A part of an indirect key's region, as another key has it.
pub(crate) struct Part {
    pub key: MemoryKey,
    pub address: u64,
    /// From the offset that was asked for to the part's end.
    pub len: u64,
}

/// A memory key's context and translations.
#[derive(Debug)]
pub struct Mkey {
    pub context: Mkc,
    /// MTT, KLM or KSM entries as the guest wrote them.
    pub translations: Vec<u8>,
    pub(crate) share: Share,
    /// For each KLM, the offset in the region, or in one repetition, at which it ends.
    klm_ends: Vec<u64>,
}

impl Mkey {
    pub(crate) fn new(context: Mkc, share: Share) -> Self {
        Self { context, translations: Vec::new(), share, klm_ends: Vec::new() }
    }

    #[inline]
    pub(crate) fn permits(&self, access: Access) -> bool {
        match access {
            Access::LocalRead => self.context.lr(),
            Access::LocalWrite => self.context.lw(),
            Access::RemoteRead => self.context.rr(),
            Access::RemoteWrite => self.context.rw(),
            Access::Atomic => self.context.a(),
        }
    }

    /// Whether the region is device memory. Its addresses then start at zero, and `start_addr` is
    /// its place in BAR0.
    #[inline]
    pub fn is_on_device(&self) -> bool {
        self.context.access_mode_4_2() != 0
    }

    fn entries(&self) -> &[[u8; DataSegment::SIZE]] {
        self.translations.as_chunks().0
    }

    /// The entries of an interleaved key, after the one that says that it is one.
    fn repeated(&self) -> Option<&[[u8; RepeatEntry::SIZE]]> {
        let (first, rest) = self.entries().split_first()?;
        let block = Some(RepeatBlock(*first)).filter(|block| block.op() == MemoryKey::REPEATED)?;
        Some(rest.get(..block.num_entries().into()).unwrap_or_default())
    }

    /// Must follow each change to the translations.
    pub(crate) fn index(&mut self) {
        if self.context.access_mode_1_0() != AccessMode::KLM {
            return;
        }
        let repeated = self.repeated();
        let mut total = 0;
        let ends = repeated.unwrap_or(self.entries()).iter().map(|entry| {
            total += match (repeated, DataSegment(*entry)) {
                (Some(_), _) => RepeatEntry(*entry).bcount().into(),
                // A KLM's length takes the bit that marks inline data elsewhere.
                (None, klm) => u64::from(klm.length()) + (u64::from(klm.inline()) << 31),
            };
            total
        });
        self.klm_ends = ends.collect();
    }

    /// The part of an indirect key that holds `offset`.
    pub(crate) fn part_at(&self, offset: u64) -> Option<Part> {
        if self.context.access_mode_1_0() == AccessMode::KSM {
            let log_size = self.context.log_page_size();
            let entry =
                DataSegment(*self.entries().get((offset >> log_size).saturating_as::<usize>())?);
            let within = offset & ((1 << log_size) - 1);
            let (key, address) = (entry.lkey(), entry.addr().wrapping_add(within));
            return Some(Part { key, address, len: (1 << log_size) - within });
        }
        let repeated = self.repeated();
        let period = if repeated.is_some() { *self.klm_ends.last()? } else { u64::MAX };
        let (repetition, offset) = (offset.checked_div(period)?, offset % period);
        let place = self.klm_ends.partition_point(|end| *end <= offset);
        let start = self.klm_ends.get(place.wrapping_sub(1)).copied().unwrap_or(0);
        let entry = RepeatEntry(*repeated.unwrap_or(self.entries()).get(place)?);
        let skipped = repetition.wrapping_mul(entry.stride().into());
        let address = entry.va().wrapping_add(skipped).wrapping_add(offset - start);
        Some(Part { key: entry.key(), address, len: self.klm_ends.get(place)? - offset })
    }

    /// The page list, as `access` finds it.
    #[inline(always)]
    pub(crate) fn pages(&self, access: Access) -> Pages<'_> {
        let log_page = self.context.log_page_size();
        Pages {
            entries: self.translations.as_chunks().0,
            needed: if access.reads() { READABLE } else { WRITABLE },
            log_page,
            start: self.context.start_addr() & ((1 << log_page) - 1),
        }
    }

    /// The bytes from `offset` to the region's end.
    #[inline]
    pub(crate) fn left_from(&self, offset: u64) -> usize {
        let end = if self.context.length64() { u64::MAX } else { self.context.len() };
        end.saturating_sub(offset).saturating_as()
    }
}

/// A key's list of pages.
pub(crate) struct Pages<'a> {
    entries: &'a [[u8; 8]],
    /// The bit that a page must have.
    needed: u64,
    log_page: u8,
    /// Where the region starts in its first page.
    start: u64,
}

impl Pages<'_> {
    /// As much of the `len` bytes at `offset` in the region as one page holds.
    #[inline(always)]
    pub fn piece(&self, offset: u64, len: usize) -> Result<Span, KeyError> {
        let (at, page_size) = (offset.wrapping_add(self.start), 1u64 << self.log_page);
        let entry = self.entries.get((at >> self.log_page).saturating_as::<usize>());
        let entry = u64::from_be_bytes(*entry.ok_or(KeyError::OutOfBounds)?);
        if entry & self.needed == 0 {
            return Err(KeyError::NotPresent);
        }
        let in_page = at & (page_size - 1);
        let len = len.min((page_size - in_page).saturating_as());
        Ok(Span { address: DmaAddress(entry & !7) + in_page, len })
    }

    /// Visits `len` bytes at `offset`, joining pages that are adjacent.
    #[inline(always)]
    pub fn walk(
        &self,
        offset: u64,
        len: usize,
        visit: &mut impl FnMut(Span) -> Result<(), DmaError>,
    ) -> Result<(), KeyError> {
        let mut run = self.piece(offset, len)?;
        let mut done = run.len;
        while done < len {
            let piece = self.piece(offset + done as u64, len - done)?;
            if run.address + run.len as u64 == piece.address {
                run.len += piece.len;
            } else {
                visit(std::mem::replace(&mut run, piece)).map_err(KeyError::Dma)?;
            }
            done += piece.len;
        }
        visit(run).map_err(KeyError::Dma)
    }
}
