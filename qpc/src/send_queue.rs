//! Reads WQEs from a send ring.

use az::WrappingAs;
use cxemu_ifc::{ControlSegment, Cqe, DataSegment, Layout, Qpn, SEGMENT_SIZE, WQEBB_SIZE};
use cxemu_pcie::{DmaAddress, DmaError};
use zerocopy::IntoBytes;

use crate::failure::Failure;
use crate::segments::Segments;
use crate::{DataPath, DmaPurpose, Ring, limits};

/// Room for the largest WQE.
pub(crate) type WqeBytes = [u8; limits::SEND_WQE_BYTES as usize];

/// A send ring and how far it has been read. Counters are in basic blocks.
#[derive(Debug)]
pub struct SendQueue {
    ring: Ring,
    record: DmaAddress,
    posted: u16,
    fetched: u16,
    /// The block after the start of the last WQE whose doorbell has come.
    rung: u16,
}

impl SendQueue {
    /// A queue whose doorbell records are at `records`.
    pub fn new(ring: Ring, records: DmaAddress) -> Self {
        Self { ring, record: records + 4, posted: 0, fetched: 0, rung: 0 }
    }

    #[inline]
    pub(crate) fn record(&self) -> DmaAddress {
        self.record
    }

    pub(crate) fn restart(&mut self) {
        (self.posted, self.fetched, self.rung) = (0, 0, 0);
    }

    /// Takes the doorbell of the WQE at `index`.
    #[inline]
    pub(crate) fn ring(&mut self, index: u16) {
        self.rung = index.wrapping_add(1);
    }

    /// Whether the doorbell of the next WQE, or of a later one, has come.
    #[inline]
    pub(crate) fn is_rung(&self) -> bool {
        (1..=self.capacity()).contains(&self.rung.wrapping_sub(self.fetched).into())
    }

    pub(crate) fn capacity(&self) -> usize {
        self.ring.entries() as usize
    }

    /// The blocks that the device has read, and those that it knows to be posted.
    pub(crate) fn counters(&self) -> (u16, u16) {
        (self.fetched, self.posted)
    }

    /// Reads the next posted WQE into `bytes`, once.
    #[inline(always)]
    pub(crate) fn fetch<'a>(
        &'a mut self,
        DataPath { memory, sites, .. }: &DataPath,
        qpn: Qpn,
        bytes: &'a mut WqeBytes,
    ) -> Result<Option<WqeReader<'a>>, DmaError> {
        if self.posted == self.fetched {
            self.posted = memory.load_be32(self.record)?.wrapping_as::<u16>();
            if self.posted == self.fetched {
                return Ok(None);
            }
        }
        let index = self.fetched;
        if sites.dma_fails(qpn, DmaPurpose::FetchWqe) {
            return Err(DmaError(self.ring.span(index.into(), 0).address));
        }
        let (head, rest) = bytes.split_at_mut(WQEBB_SIZE);
        self.ring.read(memory, index.into(), 0, head)?;
        let control = ControlSegment::from_prefix(head);
        let mut size = usize::from(control.segments()) * SEGMENT_SIZE;
        let mut sound = control.index() == index && control.qpn() == qpn;
        let mut blocks = 1;
        if size > WQEBB_SIZE {
            let available = usize::from(self.posted.wrapping_sub(index)).min(self.capacity());
            blocks = size.div_ceil(WQEBB_SIZE).min(available);
            match rest.get_mut(..size - WQEBB_SIZE).filter(|_| sound && size <= blocks * WQEBB_SIZE)
            {
                Some(rest) => self.ring.read_in_pieces(memory, index.into(), WQEBB_SIZE, rest)?,
                None => sound = false,
            }
        }
        self.fetched = index.wrapping_add(blocks.wrapping_as::<u16>());
        if !sound {
            let _ = control.with_index(index).write_to_prefix(head);
            size = 0;
        }
        let control = ControlSegment::from_prefix(head);
        let bytes = bytes.get(..size).unwrap_or_default();
        Ok(Some(WqeReader { control, ring: &self.ring, bytes, at: SEGMENT_SIZE }))
    }
}

/// Takes a WQE apart, segment by segment. A malformed WQE has no bytes, so every read fails.
pub(crate) struct WqeReader<'a> {
    pub control: ControlSegment,
    ring: &'a Ring,
    bytes: &'a [u8],
    at: usize,
}

impl<'a> WqeReader<'a> {
    /// The bytes not yet taken.
    #[inline]
    pub fn rest(&self) -> Result<&'a [u8], Failure> {
        self.bytes.get(self.at..).ok_or(Failure::MALFORMED_SEND)
    }

    /// Takes the next segment.
    #[inline(always)]
    pub fn segment<T: Layout>(&mut self) -> Result<T, Failure> {
        let (segment, _) =
            T::read_from_prefix(self.rest()?).map_err(|_| Failure::MALFORMED_SEND)?;
        self.at += T::SIZE;
        Ok(segment)
    }

    /// Takes `len` bytes of inline data that start `back` bytes before the next segment.
    #[inline(always)]
    pub fn inline(&mut self, back: usize, len: usize, data: &mut Segments) -> Result<(), Failure> {
        let start = self.at - back;
        if start + len > self.bytes.len() {
            return Err(Failure::MALFORMED_SEND);
        }
        data.push_inline(self.ring, self.control.index().into(), start, len);
        self.at = (start + len).next_multiple_of(SEGMENT_SIZE);
        Ok(())
    }

    /// Takes the rest of the WQE as buffers and inline data.
    #[inline(always)]
    pub fn data(&mut self, data: &mut Segments) -> Result<(), Failure> {
        while !self.rest()?.is_empty() {
            let segment: DataSegment = self.segment()?;
            if segment.inline() {
                self.inline(SEGMENT_SIZE - 4, segment.length() as usize, data)?;
            } else {
                data.push_buffer(segment);
            }
        }
        Ok(())
    }
}

/// The successful completion of the send WQE that opens with `control`.
#[inline]
pub(crate) fn send_completion(control: ControlSegment, qpn: Qpn, user_index: u32) -> Cqe {
    let cqe = Cqe::default().with_qpn(qpn).with_user_index(user_index);
    cqe.with_wqe_opcode(control.opcode()).with_wqe_counter(control.index())
}
