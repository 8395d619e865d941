//! A host's memory, and buffers in it.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use cxemu_pcie::{DmaAddress, GuestMemory};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Error, Result};

/// Memory lies above 4 GiB, so that a card that drops an address's high half misses it.
const START: u64 = 1 << 32;
/// Only the pages that are touched cost anything.
const SIZE: u64 = 16 << 30;
/// Virtual addresses lie this far above bus addresses, so that one never works as the other.
const VIRTUAL_OFFSET: u64 = 0x7f00_0000_0000;
/// The base-2 logarithm of the smallest page, in which the card counts page sizes.
pub(super) const LOG_PAGE: u8 = 12;
pub(super) const PAGE: usize = 1 << LOG_PAGE;

/// How a buffer's pages lie in physical memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paging {
    /// Pages of 4 KiB, one after the other.
    Contiguous,
    /// Pages of 4 KiB, of which none follows the one before it.
    Scattered,
    /// Pages of 2 MiB, of which none follows the one before it.
    Huge,
}

/// The memory of the host that holds one card. It is handed out once and never reused.
#[derive(Clone)]
pub struct Memory {
    guest: GuestMemory,
    next: Rc<Cell<u64>>,
}

impl Memory {
    /// Where the memory starts on the bus. Buffers are taken from there upwards.
    pub const START: DmaAddress = DmaAddress(START);

    pub(super) fn new() -> Result<Self> {
        let guest = GuestMemory::anonymous(DmaAddress(START), SIZE as usize);
        Ok(Self { guest: guest.map_err(anyhow::Error::from)?, next: Rc::new(Cell::new(START)) })
    }

    /// The memory by bus address, as the card sees it.
    pub fn guest(&self) -> &GuestMemory {
        &self.guest
    }

    /// A zeroed buffer that starts on a page boundary.
    pub fn buffer(&self, len: usize, paging: Paging) -> Result<Buffer> {
        let log_page = if paging == Paging::Huge { 21 } else { LOG_PAGE };
        let count = len.div_ceil(1 << log_page).max(1) as u64;
        let first = self.reserve(count.saturating_mul(1 << log_page), 1 << log_page)?;
        let pages = (0..count)
            .map(|page| if paging == Paging::Contiguous { page } else { count - 1 - page })
            .map(|place| first + (place << log_page))
            .collect();
        let address = VIRTUAL_OFFSET + first.0;
        Ok(Buffer { guest: self.guest.clone(), pages, log_page, address, start: 0, len })
    }

    /// A zeroed doorbell record.
    pub(super) fn record(&self) -> Result<Record> {
        Ok(Record { guest: self.guest.clone(), address: self.reserve(8, 8)? })
    }

    fn reserve(&self, len: u64, alignment: u64) -> Result<DmaAddress> {
        let start = self.next.get().next_multiple_of(alignment);
        let end = start.checked_add(len).filter(|&end| end <= START + SIZE);
        self.next.set(end.ok_or(Error::OutOfMemory)?);
        Ok(DmaAddress(start))
    }
}

/// Two words through which software tells the card how far it has got in a queue.
pub(super) struct Record {
    guest: GuestMemory,
    address: DmaAddress,
}

impl Record {
    pub fn address(&self) -> u64 {
        self.address.0
    }

    #[inline]
    pub fn set(&self, word: u64, value: u32) {
        self.guest.write(self.address + 4 * word, &value.to_be_bytes()).expect(MAPPED);
    }
}

const MAPPED: &str = "the allocator hands out only mapped memory";

/// Virtually contiguous bytes in a host's memory. Clones share the bytes.
///
/// As with a slice, an access outside the buffer panics.
#[derive(Clone)]
pub struct Buffer {
    guest: GuestMemory,
    pages: Rc<[DmaAddress]>,
    log_page: u8,
    /// The virtual address of the first page.
    address: u64,
    start: usize,
    len: usize,
}

impl Buffer {
    /// The virtual address of the first byte.
    pub fn address(&self) -> u64 {
        self.address + self.start as u64
    }

    /// The size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of this buffer.
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        self.check(range.start, range.len());
        Self { start: self.start + range.start, len: range.len(), ..self.clone() }
    }

    /// The bus address of the byte at `offset`.
    #[inline]
    pub fn bus_address(&self, offset: usize) -> DmaAddress {
        let place = self.start + offset;
        self.pages[place >> self.log_page] + (place & (self.page_size() - 1)) as u64
    }

    /// Stores `bytes` at `offset`.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.pieces(
            offset,
            bytes.len(),
            #[inline(always)]
            move |at, part| self.guest.write(at, &bytes[part]).expect(MAPPED),
        );
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn read_into(&self, offset: usize, bytes: &mut [u8]) {
        let len = bytes.len();
        self.pieces(
            offset,
            len,
            #[inline(always)]
            move |at, part| self.guest.read(at, &mut bytes[part]).expect(MAPPED),
        );
    }

    /// A copy of some of the bytes.
    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        self.read_into(range.start, &mut bytes);
        bytes
    }

    /// The value at `offset`.
    #[inline]
    pub fn load<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read_into(offset, value.as_mut_bytes());
        value
    }

    /// Stores a value at `offset`.
    #[inline]
    pub fn store<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        self.write(offset, value.as_bytes());
    }

    pub(super) fn log_page_size(&self) -> u8 {
        self.log_page
    }

    /// The addresses of the pages that hold the bytes, as commands list them, with `flags` set.
    pub(super) fn page_list(&self, flags: u64) -> Vec<u8> {
        let end = (self.start + self.len).div_ceil(self.page_size());
        let pages = &self.pages[self.start >> self.log_page..end];
        pages.iter().flat_map(|page| (page.0 | flags).to_be_bytes()).collect()
    }

    #[inline]
    fn page_size(&self) -> usize {
        1 << self.log_page
    }

    #[inline]
    fn check(&self, offset: usize, len: usize) {
        assert!(offset + len <= self.len, "{len} bytes at {offset} in a buffer of {}", self.len);
    }

    /// Visits the part of an access that lies in each page.
    #[inline(always)]
    fn pieces(&self, offset: usize, len: usize, mut visit: impl FnMut(DmaAddress, Range<usize>)) {
        self.check(offset, len);
        // Said apart, so that the compiler knows the size of a structure's copy.
        match (1..=self.rest_of_page(offset)).contains(&len) {
            true => visit(self.bus_address(offset), 0..len),
            false => self.page_by_page(offset, len, visit),
        }
    }

    #[inline(never)]
    fn page_by_page(
        &self,
        offset: usize,
        len: usize,
        mut visit: impl FnMut(DmaAddress, Range<usize>),
    ) {
        let mut done = 0;
        while done < len {
            let end = len.min(done + self.rest_of_page(offset + done));
            visit(self.bus_address(offset + done), done..end);
            done = end;
        }
    }

    #[inline]
    fn rest_of_page(&self, offset: usize) -> usize {
        self.page_size() - ((self.start + offset) & (self.page_size() - 1))
    }
}

/// The base-2 logarithm of the smallest power of two that holds `count`.
pub(super) fn log_size(count: usize) -> u8 {
    count.next_power_of_two().ilog2() as u8
}
