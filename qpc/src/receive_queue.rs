//! Where receive WQEs come from: a queue's own ring, or a shared one.

use az::WrappingAs;
use cxemu_ifc::{
    Cqe, Cqn, DataSegment, Eqe, EventType, MemoryKey, Pdn, Qpn, SEGMENT_SIZE, ServiceType, SrqLink,
    Srqn, Xrcdn,
};
use cxemu_net::Payload;
use cxemu_pcie::{DmaAddress, DmaError, GuestMemory};

use crate::failure::Failure;
use crate::keys::{Access, Use};
use crate::segments::Segments;
use crate::{DataPath, Ring, WqeFault, WqeSite, limits};

/// Whose a queue's completions and buffers are.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub pd: Pdn,
    pub cqn: Cqn,
    pub user_index: u32,
}

/// A receive WQE that the device has taken.
#[derive(Debug)]
pub(crate) struct Receive {
    pub index: u16,
    pub owner: Owner,
    /// The shared queue that it is in, if any.
    pub srq: Option<Srqn>,
    /// `None` if the WQE could not be read.
    segments: Option<Segments>,
    /// How a fault makes the WQE fail when it is used.
    pub forced: Option<Failure>,
}

impl Receive {
    /// Shows the WQE to the fault site.
    #[inline]
    pub fn expose(self, path: &DataPath, qpn: Qpn, service: Option<ServiceType>) -> Self {
        let fault = path.sites.on_wqe(WqeSite { qpn, service, opcode: None });
        Self { forced: fault.and_then(WqeFault::failure), ..self }
    }

    /// The bytes that the WQE has room for.
    pub fn capacity(&self) -> usize {
        self.segments.as_ref().map_or(0, Segments::len)
    }

    /// Copies `payload` to `offset` in the WQE's buffers.
    #[inline]
    pub fn place(
        &self,
        path: &DataPath,
        qpn: Qpn,
        offset: usize,
        payload: Payload<'_>,
    ) -> Result<(), Failure> {
        self.forced.map_or(Ok(()), Err)?;
        let segments = self.segments.as_ref().ok_or(Failure::MALFORMED_RECEIVE)?;
        if offset + payload.len() > segments.len().min(1 << limits::LOG_MESSAGE) {
            return Err(Failure::TOO_LONG);
        }
        let user = Use { pd: Some(self.owner.pd), qpn, access: Access::LocalWrite };
        Ok(segments.scatter(path, user, offset, payload)?)
    }

    /// The part of a completion that identifies the WQE.
    #[inline]
    pub fn completion(&self, qpn: Qpn) -> Cqe {
        let cqe = Cqe::default().with_qpn(qpn).with_user_index(self.owner.user_index);
        cqe.with_wqe_counter(self.index)
    }
}

/// The order in which a ring's WQEs are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Cyclic,
    /// Each WQE opens with a link, which is ignored.
    CyclicWithLinks,
    /// Each WQE opens with a link to the next.
    Linked,
}

/// A receive ring and how far it has been read. Counters are in WQEs.
#[derive(Debug)]
pub struct ReceiveRing {
    ring: Ring,
    record: DmaAddress,
    posted: u16,
    taken: u16,
    order: Order,
    /// Where the last link led.
    next: u16,
}

impl ReceiveRing {
    /// A ring whose doorbell record is at `record`.
    pub fn new(ring: Ring, record: DmaAddress) -> Self {
        Self { ring, record, posted: 0, taken: 0, order: Order::Cyclic, next: 0 }
    }

    /// The same ring, taken in another order.
    pub fn in_order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Takes the next posted WQE.
    #[inline]
    fn take(&mut self, memory: &GuestMemory, owner: Owner) -> Option<Receive> {
        let mut index = self.claim(memory)?;
        if self.order == Order::Linked {
            index = self.next & (self.ring.entries() - 1).wrapping_as::<u16>();
            let link: SrqLink = self.read(memory, index, 0).unwrap_or_default();
            self.next = link.next_wqe_index();
        }
        let offset = if self.order == Order::Cyclic { 0 } else { SEGMENT_SIZE };
        Some(Receive {
            index,
            owner,
            srq: None,
            segments: self.scatter_list(memory, index, offset),
            forced: None,
        })
    }

    /// The WQEs that wait. Receives have no doorbell, so this reads the record.
    fn waiting(&mut self, memory: &GuestMemory) -> u16 {
        self.posted =
            memory.load_be32(self.record).map_or(self.taken, |posted| posted.wrapping_as::<u16>());
        self.posted.wrapping_sub(self.taken)
    }

    /// Counts one WQE as taken, if one is posted.
    #[inline]
    fn claim(&mut self, memory: &GuestMemory) -> Option<u16> {
        let index = self.taken;
        (self.posted != index || self.waiting(memory) > 0).then(|| {
            self.taken = index.wrapping_add(1);
            index
        })
    }

    /// Reads the scatter list that starts `offset` bytes into a WQE.
    #[inline]
    fn scatter_list(&self, memory: &GuestMemory, index: u16, offset: usize) -> Option<Segments> {
        let mut segments = Segments::default();
        for offset in (offset..self.ring.stride()).step_by(SEGMENT_SIZE) {
            let buffer: DataSegment = self.read(memory, index, offset).ok()?;
            if buffer.lkey() == MemoryKey::END_OF_LIST {
                break;
            }
            segments.push_buffer(buffer);
        }
        Some(segments)
    }

    /// Reads one segment, which its alignment keeps within a page.
    #[inline]
    fn read<T: cxemu_ifc::Layout>(
        &self,
        memory: &GuestMemory,
        index: u16,
        offset: usize,
    ) -> Result<T, DmaError> {
        memory.read_value(self.ring.span(index.into(), offset).address)
    }
}

/// What an XRC SRQ has that a plain one takes from the QP that uses it.
#[derive(Clone, Copy, Debug)]
pub struct XrcTarget {
    pub xrcd: Xrcdn,
    pub cqn: Cqn,
    pub user_index: u32,
}

/// A shared receive queue: a linked list of WQEs.
#[derive(Debug)]
pub struct Srq {
    wqes: ReceiveRing,
    pub pd: Pdn,
    pub xrc: Option<XrcTarget>,
    /// An event is raised, once, when fewer WQEs than this remain.
    pub limit: u16,
}

impl Srq {
    /// An SRQ whose list starts at its first WQE.
    pub fn new(wqes: ReceiveRing, pd: Pdn, xrc: Option<XrcTarget>, limit: u16) -> Self {
        Self { wqes: wqes.in_order(Order::Linked), pd, xrc, limit }
    }

    /// The ring that holds the WQEs.
    pub fn ring(&self) -> &Ring {
        &self.wqes.ring
    }
}

/// The source of a queue's receive WQEs.
#[derive(Debug)]
pub enum ReceiveQueue {
    None,
    Own(ReceiveRing),
    Shared(Srqn),
}

impl ReceiveQueue {
    pub(crate) fn restart(&mut self) {
        if let Self::Own(ring) = self {
            (ring.posted, ring.taken, ring.next) = (0, 0, 0);
        }
    }

    /// The WQEs that the device has taken, and those that it knows to be posted.
    pub(crate) fn counters(&self) -> (u16, u16) {
        if let Self::Own(ring) = self { (ring.taken, ring.posted) } else { (0, 0) }
    }

    /// Leaves the WQE just taken for the next packet, which only a queue's own ring can do.
    pub(crate) fn give_back(&mut self) -> bool {
        let Self::Own(ring) = self else { return false };
        ring.taken = ring.taken.wrapping_sub(1);
        true
    }

    /// Takes the next posted WQE.
    #[inline]
    pub(crate) fn take(&mut self, path: &mut DataPath, owner: Owner) -> Option<Receive> {
        match self {
            Self::None => None,
            Self::Own(ring) => ring.take(&path.memory, owner),
            Self::Shared(srqn) => path.take_shared(*srqn, owner),
        }
    }
}

impl DataPath {
    fn take_shared(&mut self, srqn: Srqn, owner: Owner) -> Option<Receive> {
        /// The user index of a context that wants the SRQ's number in its completions.
        const NO_USER_INDEX: u32 = 0xff_ffff;

        let srq = self.srqs.get_mut(srqn)?;
        let wqe = srq.wqes.take(&self.memory, owner)?;
        if srq.limit > 0 && srq.wqes.waiting(&self.memory) < srq.limit {
            srq.limit = 0;
            let event = Eqe::default().with_event_type(EventType::SRQ_LIMIT).with_queue(srqn.0);
            self.events.announce(&self.memory, event);
        }
        let (cqn, user_index) =
            srq.xrc.map_or((owner.cqn, owner.user_index), |xrc| (xrc.cqn, xrc.user_index));
        let user_index = if user_index == NO_USER_INDEX { srqn.0 } else { user_index };
        Some(Receive { owner: Owner { pd: srq.pd, cqn, user_index }, srq: Some(srqn), ..wqe })
    }
}
