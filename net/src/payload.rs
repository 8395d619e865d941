//! A packet's bytes by reference, so that they are copied once, from guest to guest.

use cxemu_pcie::{Caching, DmaAddress, DmaError, GuestMemory};

/// Contiguous bytes of guest memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub address: DmaAddress,
    pub len: usize,
}

/// The data that a packet carries.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// Bytes in this process.
    Bytes(&'a [u8]),
    /// `len` bytes of the sender's memory, which start `skip` bytes into the first span.
    Guest { memory: &'a GuestMemory, spans: &'a [Span], skip: usize, len: usize },
}

impl Payload<'_> {
    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Guest { len, .. } => *len,
        }
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Removes and returns the first `count` bytes, or all if there are fewer.
    #[inline]
    #[must_use]
    pub fn take(&mut self, count: usize) -> Self {
        let count = count.min(self.len());
        match self {
            Self::Bytes(bytes) => Self::Bytes(bytes.split_off(..count).unwrap_or_default()),
            Self::Guest { memory, spans, skip, len } => {
                let head = Self::Guest { memory, spans, skip: *skip, len: count };
                *len -= count;
                *skip += count;
                while let [first, rest @ ..] = *spans
                    && first.len <= *skip
                {
                    *skip -= first.len;
                    *spans = rest;
                }
                head
            }
        }
    }

    /// Visits each span with its offset in the payload.
    #[inline(always)]
    fn each_span(
        spans: &[Span],
        mut skip: usize,
        len: usize,
        mut visit: impl FnMut(usize, Span) -> Result<(), DmaError>,
    ) -> Result<(), DmaError> {
        let mut done = 0;
        for span in spans {
            if done == len {
                break;
            }
            let part = (span.len - skip).min(len - done);
            visit(done, Span { address: span.address + skip as u64, len: part })?;
            done += part;
            skip = 0;
        }
        Ok(())
    }

    /// Copies the bytes to contiguous memory of the receiver, the last ones last.
    #[inline]
    pub fn write_to(
        &self,
        target: &GuestMemory,
        to: DmaAddress,
        caching: Caching,
    ) -> Result<(), DmaError> {
        match *self {
            Self::Bytes(bytes) => target.deliver(to, bytes),
            Self::Guest { memory, spans, skip, len } => {
                Self::each_span(spans, skip, len, |done, span| {
                    target.copy_from(to + done as u64, memory, span.address, span.len, caching)
                })
            }
        }
    }

    /// Appends the bytes to `buffer`.
    pub fn append_to(&self, buffer: &mut Vec<u8>) -> Result<(), DmaError> {
        match *self {
            Self::Bytes(bytes) => buffer.extend_from_slice(bytes),
            Self::Guest { memory, spans, skip, len } => {
                let start = buffer.len();
                buffer.resize(start + len, 0);
                Self::each_span(spans, skip, len, |done, span| {
                    let room = buffer.get_mut(start + done..start + done + span.len);
                    memory.read(span.address, room.unwrap_or_default())
                })?;
            }
        }
        Ok(())
    }
}
