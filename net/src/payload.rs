//! A packet's bytes by reference, so that they are copied once, from guest to guest.

use cxemu_pcie::{Caching, DmaAddress, DmaError, GuestMemory};

/// Contiguous bytes of guest memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    #[inline(always)]
    #[must_use]
    pub fn take(&mut self, count: usize) -> Self {
        let count = count.min(self.len());
        match self {
            Self::Bytes(bytes) => Self::Bytes(bytes.split_off(..count).unwrap_or_default()),
            Self::Guest { memory, spans, skip, len } => {
                let head = Self::Guest { memory, spans, skip: *skip, len: count };
                *len -= count;
                let _ = take_spans(spans, skip, count, |_, _| Ok(()));
                head
            }
        }
    }

    /// Moves the first bytes to contiguous memory of the receiver, the last ones last.
    #[inline(always)]
    pub fn pour(
        &mut self,
        target: &GuestMemory,
        to: Span,
        caching: Caching,
    ) -> Result<(), DmaError> {
        let count = to.len.min(self.len());
        match self {
            Self::Bytes(bytes) => {
                target.deliver(to.address, bytes.split_off(..count).unwrap_or_default())
            }
            Self::Guest { memory, spans, skip, len } => {
                *len -= count;
                take_spans(
                    spans,
                    skip,
                    count,
                    #[inline(always)]
                    |done, from| {
                        target.copy_from(
                            to.address + done as u64,
                            memory,
                            from.address,
                            from.len,
                            caching,
                        )
                    },
                )
            }
        }
    }

    /// Appends the bytes to `buffer`.
    pub fn append_to(&self, buffer: &mut Vec<u8>) -> Result<(), DmaError> {
        match *self {
            Self::Bytes(bytes) => buffer.extend_from_slice(bytes),
            Self::Guest { memory, mut spans, mut skip, len } => {
                let start = buffer.len();
                buffer.resize(start + len, 0);
                take_spans(&mut spans, &mut skip, len, |done, span| {
                    let room = buffer.get_mut(start + done..start + done + span.len);
                    memory.read(span.address, room.unwrap_or_default())
                })?;
            }
        }
        Ok(())
    }
}

/// Moves `count` bytes on from `skip` in the first span, and visits each piece with its offset.
#[inline(always)]
fn take_spans(
    spans: &mut &[Span],
    skip: &mut usize,
    count: usize,
    mut visit: impl FnMut(usize, Span) -> Result<(), DmaError>,
) -> Result<(), DmaError> {
    let mut done = 0;
    while done < count
        && let [first, rest @ ..] = *spans
    {
        let (address, left) = (first.address + *skip as u64, first.len - *skip);
        let len = left.min(count - done);
        (*spans, *skip) = if len == left { (rest, 0) } else { (*spans, *skip + len) };
        visit(done, Span { address, len })?;
        done += len;
    }
    Ok(())
}
