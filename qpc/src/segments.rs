//! The buffers that a WQE names, and data moving through them.

use cxemu_ifc::{DataSegment, MemoryKey};
use cxemu_net::{Payload, Span};
use cxemu_pcie::{Caching, DmaAddress, DmaError};
use smallvec::SmallVec;

use crate::keys::{KeyError, Use};
use crate::{DataPath, Ring};

/// A buffer behind a key; or, with no key, inline data where it lies in its send queue.
#[derive(Clone, Copy, Debug)]
struct Segment {
    key: Option<MemoryKey>,
    address: u64,
    len: usize,
}

/// A scatter or gather list.
#[derive(Debug, Default)]
pub(crate) struct Segments {
    list: SmallVec<[Segment; 2]>,
    len: usize,
}

impl Segments {
    pub const EMPTY: Self = Self { list: SmallVec::new_const(), len: 0 };

    /// A list of one buffer.
    #[inline]
    pub fn single(key: MemoryKey, address: u64, len: usize) -> Self {
        let mut segments = Self::default();
        segments.push(Segment { key: Some(key), address, len });
        segments
    }

    #[inline(always)]
    fn push(&mut self, segment: Segment) {
        self.len += segment.len;
        self.list.push(segment);
    }

    #[inline(always)]
    pub fn push_buffer(&mut self, buffer: DataSegment) {
        let (key, len) = (Some(buffer.lkey()), buffer.length() as usize);
        self.push(Segment { key, address: buffer.addr(), len });
    }

    /// Adds the `len` bytes at `offset` in the entry at `index` of a send ring.
    #[inline(never)]
    pub fn push_inline(&mut self, ring: &Ring, index: u32, offset: usize, len: usize) {
        for span in ring.spans(index, offset, len) {
            self.push(Segment { key: None, address: span.address.0, len: span.len });
        }
    }

    /// The bytes in all the buffers.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether any data is inline, and so cannot be written.
    pub fn has_inline(&self) -> bool {
        self.list.iter().any(|segment| segment.key.is_none())
    }

    /// Visits the guest memory behind `len` bytes at `offset` in the list.
    #[inline(always)]
    #[expect(clippy::redundant_closure, reason = "only a closure can be told to be inlined")]
    pub fn walk(
        &self,
        path: &DataPath,
        user: Use,
        mut offset: usize,
        mut len: usize,
        mut visit: impl FnMut(Span) -> Result<(), DmaError>,
    ) -> Result<(), KeyError> {
        for segment in &self.list {
            if len == 0 {
                break;
            }
            if offset >= segment.len {
                offset -= segment.len;
                continue;
            }
            let part = (segment.len - offset).min(len);
            let address = segment.address.wrapping_add(offset as u64);
            match segment.key {
                Some(key) => path.resolve(
                    user,
                    key,
                    address,
                    part,
                    #[inline(always)]
                    |span| visit(span),
                )?,
                None => visit(Span { address: DmaAddress(address), len: part })
                    .map_err(KeyError::Dma)?,
            }
            len -= part;
            offset = 0;
        }
        if len == 0 { Ok(()) } else { Err(KeyError::OutOfBounds) }
    }

    /// Copies `payload` to `offset` in the list.
    #[inline]
    pub fn scatter(
        &self,
        path: &DataPath,
        user: Use,
        offset: usize,
        mut payload: Payload<'_>,
    ) -> Result<(), KeyError> {
        self.walk(
            path,
            user,
            offset,
            payload.len(),
            #[inline(always)]
            |span| payload.pour(&path.memory, span, Caching::at(offset)),
        )
    }

    /// Appends the whole list's bytes to `bytes`.
    pub fn read(&self, path: &DataPath, user: Use, bytes: &mut Vec<u8>) -> Result<(), KeyError> {
        self.walk(path, user, 0, self.len, |span| {
            let start = bytes.len();
            bytes.resize(start + span.len, 0);
            path.memory.read(span.address, bytes.get_mut(start..).unwrap_or_default())
        })
    }
}
