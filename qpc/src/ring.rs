//! A queue's entries in guest memory.

use std::sync::Arc;

use az::SaturatingAs;
use cxemu_net::Span;
use cxemu_pcie::{DmaAddress, DmaError, GuestMemory};

use crate::{Allowance, Share};

/// Why a buffer gave no ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingError {
    TooFewPages,
    /// The function's queues have too many pages already.
    Exhausted,
}

/// The pages of a queue's buffer.
#[derive(Clone, Debug)]
pub struct Buffer {
    pages: Arc<[DmaAddress]>,
    log_page: u8,
    /// Where the buffer starts, from the start of its first page.
    start: u64,
}

impl Buffer {
    /// The buffer that a command describes: big-endian page addresses, a page size relative to
    /// 4 KiB, and an offset in 64ths of a page.
    pub fn new(addresses: &[u8], log_page_size: u8, page_offset: u8) -> Self {
        let log_page = 12 + log_page_size.min(31);
        let addresses = addresses.as_chunks().0.iter();
        Self {
            pages: addresses.map(|page| DmaAddress(u64::from_be_bytes(*page) & !0xfff)).collect(),
            log_page,
            start: u64::from(page_offset) << (log_page - 6),
        }
    }

    /// The same pages, from `bytes` further on.
    pub fn skip(&self, bytes: u64) -> Option<Self> {
        let rest = Self { start: self.start.checked_add(bytes)?, ..self.clone() };
        rest.address(0).and(Some(rest))
    }

    /// Where the byte at `offset` is, if the pages hold it.
    pub fn address(&self, offset: u64) -> Option<DmaAddress> {
        let at = self.start.checked_add(offset)?;
        let page = self.pages.get((at >> self.log_page).saturating_as::<usize>())?;
        Some(*page + (at & ((1 << self.log_page) - 1)))
    }

    /// Takes a ring off the front of the buffer.
    pub fn take_ring(
        &mut self,
        log_entries: u8,
        log_stride: u8,
        allowance: &Allowance,
    ) -> Result<Ring, RingError> {
        let size = 1u64.checked_shl(u32::from(log_entries) + u32::from(log_stride));
        let end = self.start + size.ok_or(RingError::TooFewPages)?;
        let (first, count) = (self.start >> self.log_page, end.div_ceil(1 << self.log_page));
        // Only its own, however many the guest has listed.
        let pages = self.pages.get(first.saturating_as::<usize>()..count.saturating_as::<usize>());
        let pages = pages.ok_or(RingError::TooFewPages)?;
        let share = allowance.share_for(pages).or(Err(RingError::Exhausted))?;
        let (start, log_page) = (self.start - (first << self.log_page), self.log_page);
        let (ring_mask, page_mask) = (end - self.start - 1, (1 << log_page) - 1);
        self.start = end;
        Ok(Ring {
            pages: pages.into(),
            _share: share,
            start,
            ring_mask,
            page_mask,
            log_page,
            log_entries,
            log_stride,
        })
    }
}

/// A circle of equal entries. Indices run on freely and wrap here.
#[derive(Debug)]
pub struct Ring {
    pages: Box<[DmaAddress]>,
    _share: Share,
    /// Where the ring starts in its first page.
    start: u64,
    /// One less than its size, and than that of a page.
    ring_mask: u64,
    page_mask: u64,
    log_page: u8,
    log_entries: u8,
    log_stride: u8,
}

impl Ring {
    /// The number of entries.
    #[inline]
    pub fn entries(&self) -> u32 {
        1 << self.log_entries
    }

    /// The bytes in an entry.
    #[inline]
    pub fn stride(&self) -> usize {
        1 << self.log_stride
    }

    /// The owner bit that the device writes at `index`: 0 on the first pass, then alternating.
    #[inline]
    pub(crate) fn owner(&self, index: u32) -> bool {
        index & self.entries() != 0
    }

    /// The contiguous memory that starts `offset` bytes into entry `index`.
    #[inline(always)]
    pub(crate) fn span(&self, index: u32, offset: usize) -> Span {
        let Self { pages, log_page, start, ring_mask, page_mask, .. } = self;
        let in_ring = ((u64::from(index) << self.log_stride) + offset as u64) & ring_mask;
        let in_page = (start + in_ring) & page_mask;
        // `take_ring` checked that the pages cover the ring.
        let page = pages
            .get(((start + in_ring) >> log_page).saturating_as::<usize>())
            .copied()
            .unwrap_or_default();
        let len = (ring_mask - in_ring).min(page_mask - in_page) + 1;
        Span { address: page + in_page, len: len.saturating_as::<usize>() }
    }

    /// The pieces of `len` bytes that start `offset` bytes into entry `index`.
    #[inline(always)]
    pub(crate) fn spans(
        &self,
        index: u32,
        offset: usize,
        len: usize,
    ) -> impl Iterator<Item = Span> {
        let mut done = 0;
        std::iter::from_fn(move || {
            (done < len).then(|| {
                let span = self.span(index, offset + done);
                let len = span.len.min(len - done);
                done += len;
                Span { len, ..span }
            })
        })
    }

    /// Fills `bytes` from `offset` bytes into entry `index`.
    #[inline(always)]
    pub(crate) fn read(
        &self,
        memory: &GuestMemory,
        index: u32,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), DmaError> {
        match self.span(index, offset) {
            first if first.len >= bytes.len() => memory.read(first.address, bytes),
            _ => self.read_in_pieces(memory, index, offset, bytes),
        }
    }

    /// Like [`Self::read`], and slower for bytes that lie together.
    #[inline(never)]
    pub(crate) fn read_in_pieces(
        &self,
        memory: &GuestMemory,
        index: u32,
        offset: usize,
        mut bytes: &mut [u8],
    ) -> Result<(), DmaError> {
        for span in self.spans(index, offset, bytes.len()) {
            memory.read(span.address, bytes.split_off_mut(..span.len).unwrap_or_default())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_keeps_only_its_own_pages() {
        let list: Vec<u8> = (1..=100u64).flat_map(|page| (page << 16).to_be_bytes()).collect();
        let mut buffer = Buffer::new(&list, 0, 32);
        let allowance = Allowance::new(5 * 8);
        let [first, second] =
            [6, 7].map(|log_entries| buffer.take_ring(log_entries, 6, &allowance).unwrap());
        // 4 KiB from the middle of page 1, and 8 KiB from the middle of page 2.
        assert_eq!((first.pages.len(), second.pages.len()), (2, 3));
        assert_eq!(second.span(0, 0), Span { address: DmaAddress(0x2_0800), len: 2048 });
        assert_eq!(second.span(127, 0), Span { address: DmaAddress(0x4_07c0), len: 64 });
    }
}
