//! Software's side of send queues, receive queues and shared receive queues.

use std::cell::RefCell;
use std::rc::Rc;

use cxemu_ifc::*;

use super::memory::Record;
use super::work::Wqe;
use super::{Buffer, Error, Result, Sge};

const RECEIVE_WORD: u64 = 0;
const SEND_WORD: u64 = 1;

/// The queues that a CQE's user index stands for.
pub(super) enum Rings {
    Qp(Box<QpRings>),
    /// That of an XRC SRQ or a DC target.
    Shared(Rc<RefCell<SharedRing>>),
}

impl Rings {
    /// Frees the WQE that a CQE names and returns its id, if that WQE is outstanding.
    #[inline]
    pub fn complete(&mut self, is_send: bool, counter: u16) -> Option<u64> {
        match self {
            Self::Qp(qp) if is_send => qp.send.complete(counter),
            Self::Qp(qp) => match &qp.shared {
                Some(shared) => shared.borrow_mut().complete(counter),
                None => qp.receive.complete(counter),
            },
            Self::Shared(shared) => shared.borrow_mut().complete(counter).filter(|_| !is_send),
        }
    }
}

/// Where a ring's entries lie and which are outstanding.
pub(super) struct Ring {
    buffer: Buffer,
    stride: usize,
    entries: usize,
    posted: u16,
    completed: u16,
    /// For each entry that starts a WQE, its id and its number of entries. Grows with use.
    wqes: Vec<Option<(u64, u16)>>,
}

impl Ring {
    pub fn new(buffer: Buffer, stride: usize) -> Self {
        let entries = buffer.len() / stride;
        Self { buffer, stride, entries, posted: 0, completed: 0, wqes: Vec::new() }
    }

    #[inline]
    fn outstanding(&self) -> usize {
        self.posted.wrapping_sub(self.completed).into()
    }

    /// Takes `count` entries for a WQE and returns the offset of the first, if they are free.
    #[inline]
    fn take(&mut self, id: u64, count: usize) -> Option<usize> {
        if self.outstanding() + count > self.entries {
            return None;
        }
        self.wqes.resize(self.entries, None);
        let first = usize::from(self.posted) & (self.entries - 1);
        self.wqes[first] = Some((id, count as u16));
        self.posted = self.posted.wrapping_add(count as u16);
        Some(first * self.stride)
    }

    /// A completion also ends the unsignalled WQEs before it.
    #[inline]
    fn complete(&mut self, counter: u16) -> Option<u64> {
        if usize::from(counter.wrapping_sub(self.completed)) >= self.outstanding() {
            return None;
        }
        let (id, count) = self.wqes[usize::from(counter) & (self.entries - 1)].take()?;
        self.completed = counter.wrapping_add(count);
        Some(id)
    }
}

pub(super) struct QpRings {
    pub send: Ring,
    pub receive: Ring,
    pub shared: Option<Rc<RefCell<SharedRing>>>,
    pub record: Record,
}

impl QpRings {
    /// Copies a WQE into the send queue, and returns what the doorbell takes.
    #[inline(always)]
    pub fn push_send(&mut self, qpn: Qpn, id: u64, wqe: &mut Wqe) -> Result<[u8; 8]> {
        let ring = &mut self.send;
        let bytes = wqe.address(qpn, ring.posted);
        let Some(offset) = ring.take(id, bytes.len().div_ceil(WQEBB_SIZE)) else {
            return Err(Error::Full("send queue"));
        };
        let (head, wrapped) = bytes.split_at(bytes.len().min(ring.buffer.len() - offset));
        ring.buffer.write(offset, head);
        if !wrapped.is_empty() {
            ring.buffer.write(0, wrapped);
        }
        Ok(bytes.first_chunk().copied().unwrap_or_default())
    }

    #[inline]
    pub fn publish_sends(&self) {
        self.record.set(SEND_WORD, self.send.posted.into());
    }

    #[inline]
    pub fn post_receive(&mut self, id: u64, list: &[Sge]) -> Result<()> {
        let ring = &mut self.receive;
        check_list(list, ring.stride)?;
        let Some(offset) = ring.take(id, 1) else { return Err(Error::Full("receive queue")) };
        write_list(&ring.buffer, offset, ring.stride, list);
        self.record.set(RECEIVE_WORD, ring.posted.into());
        Ok(())
    }

    pub fn restart(&mut self) {
        for (word, ring) in [(RECEIVE_WORD, &mut self.receive), (SEND_WORD, &mut self.send)] {
            *ring = Ring::new(ring.buffer.clone(), ring.stride);
            self.record.set(word, 0);
        }
    }
}

/// An SRQ: its free WQEs are a linked list, of which the last is never posted.
pub(super) struct SharedRing {
    buffer: Buffer,
    stride: usize,
    record: Record,
    head: u16,
    tail: u16,
    posted: u16,
    ids: Vec<Option<u64>>,
}

impl SharedRing {
    pub fn new(buffer: Buffer, stride: usize, record: Record) -> Self {
        let entries = buffer.len() / stride;
        let (tail, ids) = ((entries - 1) as u16, vec![None; entries]);
        let ring = Self { buffer, stride, record, head: 0, tail, posted: 0, ids };
        for index in 0..=tail {
            ring.link(index, index.wrapping_add(1) & tail);
        }
        ring
    }

    #[inline]
    fn link(&self, from: u16, to: u16) {
        let link = SrqLink::default().with_next_wqe_index(to);
        self.buffer.store(usize::from(from) * self.stride, link);
    }

    #[inline]
    pub fn post(&mut self, id: u64, list: &[Sge]) -> Result<()> {
        let room = self.stride - SrqLink::SIZE;
        check_list(list, room)?;
        if self.head == self.tail {
            return Err(Error::Full("shared receive queue"));
        }
        let offset = usize::from(self.head) * self.stride;
        self.ids[usize::from(self.head)] = Some(id);
        self.head = self.buffer.load::<SrqLink>(offset).next_wqe_index();
        write_list(&self.buffer, offset + SrqLink::SIZE, room, list);
        self.posted = self.posted.wrapping_add(1);
        self.record.set(RECEIVE_WORD, self.posted.into());
        Ok(())
    }

    #[inline]
    fn complete(&mut self, index: u16) -> Option<u64> {
        let id = self.ids.get_mut(usize::from(index))?.take()?;
        self.link(self.tail, index);
        self.tail = index;
        Some(id)
    }
}

#[inline]
fn check_list(list: &[Sge], room: usize) -> Result<()> {
    if list.len() * SEGMENT_SIZE > room {
        return Err(Error::Invalid("more buffers than a receive WQE of this queue holds"));
    }
    Ok(())
}

/// Writes a scatter list, and ends it if it does not fill its room.
#[inline]
fn write_list(buffer: &Buffer, offset: usize, room: usize, list: &[Sge]) {
    let end = Sge { key: MemoryKey::END_OF_LIST, address: 0, len: 0 };
    let list = list.iter().filter(|sge| sge.len != 0).chain([&end]);
    for (at, sge) in (offset..offset + room).step_by(SEGMENT_SIZE).zip(list) {
        buffer.store(at, sge.segment());
    }
}
