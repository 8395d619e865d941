//! The packets that a function sends in one turn.

use std::ops::Range;

use cxemu_ifc::Qpn;
use cxemu_net::{Packet, Particulars, Payload, RoceHeader, Span, Train};
use cxemu_pcie::{Direction, GuestMemory};

use crate::keys::{KeyError, Use};
use crate::segments::Segments;
use crate::send_queue::WqeBytes;
use crate::{Affinity, DataPath, Paused};

/// What a WQE costs of a turn beyond its bytes, so that small and empty ones also end it.
const WQE_COST: usize = 512;

/// A [`Train`], by places in the burst's buffers.
#[derive(Debug)]
struct Run {
    header: RoceHeader,
    count: u32,
    spans: Range<usize>,
    /// The payload's bytes in all.
    len: usize,
    particulars: Range<usize>,
}

impl Run {
    /// Whether one more packet, whose payload starts at span `first`, can join.
    #[inline(always)]
    fn admits(&self, header: &RoceHeader, first: usize, len: usize) -> bool {
        let own = &self.header;
        self.count as usize == self.particulars.len().max(1)
            && self.len == len * self.count as usize
            && self.spans.end == first
            && own.psn.plus(self.count) == header.psn
            && own.opcode() == header.opcode()
            && (own.destination, own.xrc_srq) == (header.destination, header.xrc_srq)
            && own.route == header.route
    }
}

#[derive(Debug)]
enum Entry {
    Roce(Run),
    Frame(Range<usize>),
}

/// A packet and the queue that sent it.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    pub packet: Packet<'a>,
    pub source: Qpn,
    pub affinity: Affinity,
}

/// One turn's packets. Its buffers are reused, so sending allocates nothing.
#[derive(Debug)]
pub struct Burst {
    memory: GuestMemory,
    entries: Vec<(Qpn, Affinity, Entry)>,
    spans: Vec<Span>,
    particulars: Vec<Particulars>,
    frames: Vec<u8>,
    /// The bytes that the queue whose turn it is may still send.
    room: usize,
    /// The payload of the RoCE packets of that queue's turn.
    pub(crate) payload: usize,
    paused: Paused,
    /// That of the queue whose turn it is.
    pub(crate) affinity: Affinity,
    /// Whether the queue whose turn it is met a paused priority.
    pub(crate) blocked: bool,
    pub(crate) wqe: Box<WqeBytes>,
    /// Where an Ethernet frame is put together.
    pub(crate) scratch: Vec<u8>,
}

impl Default for Burst {
    fn default() -> Self {
        Self {
            memory: GuestMemory::default(),
            entries: Vec::new(),
            spans: Vec::new(),
            particulars: Vec::new(),
            frames: Vec::new(),
            room: 0,
            payload: 0,
            paused: Paused::default(),
            affinity: Affinity::Strict,
            blocked: false,
            wqe: Box::new([0; _]),
            scratch: Vec::new(),
        }
    }
}

impl Burst {
    /// The packets, in the order sent.
    #[inline]
    #[expect(clippy::indexing_slicing, reason = "the ranges were recorded as the buffers grew")]
    pub fn packets(&self) -> impl Iterator<Item = Outgoing<'_>> {
        self.entries.iter().map(|(source, affinity, entry)| {
            let packet = match entry {
                Entry::Frame(bytes) => Packet::Frame(&self.frames[bytes.clone()]),
                Entry::Roce(Run { header, count, spans, len, particulars }) => {
                    let (memory, spans) = (&self.memory, &self.spans[spans.clone()]);
                    let payload = Payload::Guest { memory, spans, skip: 0, len: *len };
                    let particulars = &self.particulars[particulars.clone()];
                    Packet::Roce(Train { header: *header, count: *count, payload, particulars })
                }
            };
            Outgoing { packet, source: *source, affinity: *affinity }
        })
    }

    /// Drops the packets, and with them the hold on the sender's memory.
    pub fn clear(&mut self) {
        self.start(&GuestMemory::default(), Paused::default());
    }

    pub(crate) fn start(&mut self, memory: &GuestMemory, paused: Paused) {
        self.memory.follow(memory);
        self.entries.clear();
        self.spans.clear();
        self.particulars.clear();
        self.frames.clear();
        self.paused = paused;
    }

    /// Starts a queue's turn of about `bytes`.
    #[inline]
    pub(crate) fn grant(&mut self, bytes: usize) {
        (self.room, self.payload, self.blocked) = (bytes, 0, false);
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.room
    }

    /// Charges the turn for a WQE that moves `bytes` and sends none of them.
    #[inline]
    pub(crate) fn charge(&mut self, bytes: usize) {
        self.room = self.room.saturating_sub(WQE_COST + bytes);
    }

    /// Whether `priority` may be sent. If not, the queue that asks waits for the pause to end.
    #[inline(always)]
    pub(crate) fn admits(&mut self, priority: u8) -> bool {
        let paused = self.paused.stops(self.affinity, priority);
        self.blocked |= paused;
        !paused
    }

    /// Adds a packet that has no payload.
    #[inline]
    pub(crate) fn push_header(&mut self, source: Qpn, header: RoceHeader) {
        self.entries.push((
            source,
            self.affinity,
            Entry::Roce(Run { header, count: 1, spans: 0..0, len: 0, particulars: 0..0 }),
        ));
    }

    /// Adds `count` packets that share the `bytes` of `segments`, and returns their size.
    #[inline(always)]
    pub(crate) fn push_train(
        &mut self,
        path: &DataPath,
        user: Use,
        header: &RoceHeader,
        count: u32,
        segments: &Segments,
        bytes: Range<usize>,
    ) -> Result<usize, KeyError> {
        let (first, len) = (self.spans.len(), bytes.len());
        segments.walk(path, user, bytes.start, len, |span| {
            self.spans.push(span);
            path.memory.check(span.address, span.len, Direction::Read)
        })?;
        match self.entries.last_mut() {
            Some((source, _, Entry::Roce(run)))
                if *source == user.qpn && count == 1 && run.admits(header, first, len) =>
            {
                if run.particulars.is_empty() {
                    run.particulars.start = self.particulars.len();
                    self.particulars.push(run.header.particulars());
                }
                self.particulars.push(header.particulars());
                (run.spans.end, run.particulars.end) = (self.spans.len(), self.particulars.len());
                (run.count, run.len) = (run.count + 1, run.len + len);
            }
            _ => {
                let (header, spans) = (*header, first..self.spans.len());
                let run = Run { header, count, spans, len, particulars: 0..0 };
                self.entries.push((user.qpn, self.affinity, Entry::Roce(run)));
            }
        }
        let size = len + header.frame_len(0) * count as usize;
        (self.room, self.payload) = (self.room.saturating_sub(size), self.payload + len);
        Ok(size)
    }

    /// Adds a copy of an Ethernet frame.
    pub(crate) fn push_frame(&mut self, source: Qpn, frame: &[u8]) {
        let start = self.frames.len();
        self.frames.extend_from_slice(frame);
        self.entries.push((source, self.affinity, Entry::Frame(start..self.frames.len())));
        self.room = self.room.saturating_sub(frame.len());
    }
}
