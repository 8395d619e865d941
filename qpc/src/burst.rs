//! The packets that a function sends in one turn.

use std::ops::Range;

use cxemu_ifc::{Qpn, Srqn};
use cxemu_net::{Packet, Particulars, Payload, Psn, RoceHeader, Route, Span, Train};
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
    payload: Gathered,
    /// Where those of its packets start, unless they differ only in PSN and data.
    particulars: Option<usize>,
}

/// Payload that the burst has found in the sender's memory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gathered {
    first_span: usize,
    len: usize,
}

/// Packets that follow one another, but for their way and their payload.
#[derive(Clone, Copy)]
pub(crate) struct Packets {
    pub own: Particulars,
    pub psn: Psn,
    pub xrc_srq: Srqn,
    pub count: u32,
}

/// What a packet that goes the way of the last run must be, to join it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Likeness {
    psn: Psn,
    xrc_srq: Srqn,
    code: u8,
    len: usize,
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
    joinable: Option<Likeness>,
    /// The bytes of headers in each packet of the last run.
    overhead: usize,
    /// The bytes that the queue whose turn it is may still send.
    room: usize,
    /// The payload of the RoCE packets of that queue's turn.
    pub(crate) payload: usize,
    paused: Paused,
    /// That of the queue whose turn it is.
    affinity: Affinity,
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
            joinable: None,
            overhead: 0,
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
                Entry::Roce(Run { header, count, payload, particulars }) => {
                    let (memory, spans) = (&self.memory, &self.spans[payload.first_span..]);
                    let payload = Payload::Guest { memory, spans, skip: 0, len: payload.len };
                    let particulars = match *particulars {
                        Some(first) if *count > 1 => &self.particulars[first..][..*count as usize],
                        _ => &[],
                    };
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

    /// Charges the turn for so many WQEs, which move `bytes` and send none of them.
    #[inline]
    pub(crate) fn charge(&mut self, wqes: usize, bytes: usize) {
        self.room = self.room.saturating_sub(wqes * WQE_COST + bytes);
    }

    /// Whether `priority` may be sent. If not, the queue that asks waits for the pause to end.
    #[inline(always)]
    pub(crate) fn admits(&mut self, priority: u8) -> bool {
        let paused = self.paused.stops(self.affinity, priority);
        self.blocked |= paused;
        !paused
    }

    /// Says that packets come from another sender from now on, which asks for this port.
    #[inline]
    pub(crate) fn change_sender(&mut self, affinity: Affinity) {
        (self.affinity, self.joinable) = (affinity, None);
    }

    /// Says where the next packet goes, for a sender that has no one peer.
    pub(crate) fn head_for(&mut self, route: &Route, destination: Qpn) {
        let same = matches!(self.entries.last(), Some((.., Entry::Roce(Run { header, .. })))
            if header.destination == destination && header.route == *route);
        self.joinable.take_if(|_| !same);
    }

    /// Adds a packet that has no payload.
    #[inline]
    pub(crate) fn push_header(&mut self, source: Qpn, header: RoceHeader) {
        self.push_run(
            source,
            Run { header, count: 1, payload: Gathered::default(), particulars: None },
        );
    }

    #[inline(always)]
    fn push_run(&mut self, source: Qpn, run: Run) {
        self.joinable = None;
        self.entries.push((source, self.affinity, Entry::Roce(run)));
    }

    /// Finds the `bytes` of `segments`, for the packets that are added next.
    #[inline(always)]
    pub(crate) fn gather(
        &mut self,
        path: &DataPath,
        user: Use,
        segments: &Segments,
        bytes: Range<usize>,
    ) -> Result<Gathered, KeyError> {
        let (first_span, len) = (self.spans.len(), bytes.end - bytes.start);
        let found = segments.walk(
            path,
            user,
            bytes.start,
            len,
            #[inline(always)]
            |span| {
                self.spans.push(span);
                path.memory.check(span.address, span.len, Direction::Read)
            },
        );
        found.inspect_err(|_| self.spans.truncate(first_span))?;
        Ok(Gathered { first_span, len })
    }

    /// Adds packets that share `payload`, and returns their size. Those that start a run take all
    /// else from `header`.
    #[inline(always)]
    pub(crate) fn push_train(
        &mut self,
        source: Qpn,
        Packets { own, psn, xrc_srq, count }: Packets,
        payload: Gathered,
        header: impl FnOnce() -> RoceHeader,
    ) -> usize {
        let likeness = Likeness { psn, xrc_srq, code: own.operation.code(), len: payload.len };
        if count == 1 && self.joinable == Some(likeness) {
            return self.join(own, payload);
        }
        let mut header = RoceHeader { psn, xrc_srq, ..header() };
        header.set_particulars(&own);
        let particulars = (count == 1).then_some(self.particulars.len());
        self.push_run(source, Run { header, count, payload, particulars });
        if count == 1 {
            self.particulars.push(own);
            self.joinable = Some(Likeness { psn: psn.plus(1), ..likeness });
        }
        self.overhead = header.frame_len(0);
        self.spend(count, payload)
    }

    /// Adds a packet that is like the last one to its run, and returns its size.
    #[inline(always)]
    pub(crate) fn join(&mut self, own: Particulars, payload: Gathered) -> usize {
        if let (Some(next), Some((.., Entry::Roce(run)))) =
            (&mut self.joinable, self.entries.last_mut())
        {
            (run.count, run.payload.len) = (run.count + 1, run.payload.len + payload.len);
            next.psn = next.psn.plus(1);
            self.particulars.push(own);
        }
        self.spend(1, payload)
    }

    #[inline(always)]
    fn spend(&mut self, count: u32, payload: Gathered) -> usize {
        let size = payload.len + self.overhead * count as usize;
        (self.room, self.payload) = (self.room.saturating_sub(size), self.payload + payload.len);
        size
    }

    /// Adds a copy of an Ethernet frame.
    pub(crate) fn push_frame(&mut self, source: Qpn, frame: &[u8]) {
        let start = self.frames.len();
        self.frames.extend_from_slice(frame);
        self.entries.push((source, self.affinity, Entry::Frame(start..self.frames.len())));
        self.room = self.room.saturating_sub(frame.len());
    }
}
