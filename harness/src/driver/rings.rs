//! Software's side of send queues, receive queues and shared receive queues.

use std::cell::RefCell;
use std::rc::Rc;

use cxemu_ifc::*;

use super::memory::Record;
use super::work::Wqe;
use super::{Buffer, Error, Hca, Result, Sge};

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
    /// For each entry that starts a WQE, its id and its number of entries. Empty until used.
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
    #[inline(always)]
    fn take(&mut self, id: u64, count: usize) -> Option<usize> {
        if self.outstanding() + count > self.entries {
            return None;
        }
        if self.wqes.is_empty() {
            std::hint::cold_path();
            self.wqes = vec![None; self.entries];
        }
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
    fn push_send(&mut self, qpn: Qpn, id: u64, wqe: &mut Wqe) -> Result<u64> {
        let ring = &mut self.send;
        let blocks = wqe.address(qpn, ring.posted);
        let Some(offset) = ring.take(id, blocks.len()) else {
            return Err(Error::Full("send queue"));
        };
        for (place, block) in blocks.iter().enumerate() {
            ring.buffer.write((offset + place * WQEBB_SIZE) & (ring.buffer.len() - 1), block);
        }
        Ok(u64::from_ne_bytes(blocks[0].first_chunk().copied().unwrap_or_default()))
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

/// The send queue of a QP or of Ethernet, with its doorbell.
pub(super) struct Sender<'a> {
    pub hca: &'a Hca,
    pub number: Qpn,
    pub user_index: u32,
    pub uar: UarPage,
}

impl Sender<'_> {
    /// Posts what `encode` makes of each request, with the id that it returns, and rings once.
    #[inline(always)]
    pub fn post_all<T>(
        &self,
        batch: impl IntoIterator<Item = T>,
        encode: impl Fn(T, &mut Wqe) -> Result<u64>,
    ) -> Result<()> {
        let (mut wqe, mut doorbell, mut result) = (Wqe::new(), None, Ok(()));
        for request in batch {
            wqe.clear();
            let pushed = match encode(request, &mut wqe) {
                Ok(id) => self.hca.own_rings(self.user_index).push_send(self.number, id, &mut wqe),
                Err(error) => Err(error),
            };
            match pushed {
                Ok(value) => doorbell = Some(value),
                Err(error) => {
                    result = Err(error);
                    break;
                }
            }
        }
        if let Some(doorbell) = doorbell {
            let rings = self.hca.own_rings(self.user_index);
            rings.record.set(SEND_WORD, rings.send.posted.into());
            drop(rings);
            self.hca.ring(self.uar, uar::SEND, &doorbell.to_ne_bytes());
        }
        result
    }

    pub fn post_raw(&self, id: u64, bytes: &[u8]) -> Result<()> {
        self.post_all([bytes], |bytes, wqe| wqe.push(bytes).map(|()| id))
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
