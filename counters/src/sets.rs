//! Q counter sets: the 32-bit counters that a QP or a receive queue counts into.

#![expect(
    clippy::indexing_slicing,
    reason = "there is a slot for each `u8`, and a value for each counter"
)]

use az::WrappingAs;
use cxemu_ifc::{CounterSetId, SHARED_UID};
use strum::EnumCount;

/// One counter of a set, named as the driver names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount)]
pub enum QCounter {
    RxWriteRequests,
    RxReadRequests,
    RxAtomicRequests,
    RxDctConnect,
    OutOfBuffer,
    OutOfSequence,
    DuplicateRequest,
    RnrNakRetryErr,
    PacketSeqErr,
    ImpliedNakSeqErr,
    LocalAckTimeoutErr,
    RespLocalLengthError,
    RespCqeError,
    ReqCqeError,
    ReqRemoteInvalidRequest,
    ReqRemoteAccessErrors,
    RespRemoteAccessErrors,
    RespCqeFlushError,
    ReqCqeFlushError,
    ReqTransportRetriesExceeded,
    ReqRnrRetriesExceeded,
    RoceAdpRetrans,
    RoceAdpRetransTo,
    RoceSlowRestart,
    RoceSlowRestartCnps,
    RoceSlowRestartTrans,
}

/// A queue's hold on a set. It counts nowhere once the set is freed, nor does the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SetRef {
    id: u8,
    generation: u32,
}

impl SetRef {
    /// The id that the set has, or had.
    pub fn id(self) -> CounterSetId {
        CounterSetId(self.id.into())
    }
}

/// What the driver uses a set for, which decides under what name it shows the set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SetRole {
    /// Nothing has named it yet.
    Unused,
    /// The netdev's receive queue that never has buffers: `rx_if_down_packets`.
    DropQueue,
    /// The netdev's other receive queues: `rx_out_of_buffer`.
    Ethernet,
    /// QPs: part of `hw_counters`.
    Rdma,
    /// A user context's own set, which the kernel does not read.
    Private,
}

/// Why a request about a set was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetError {
    #[error("every Q counter set is in use")]
    Exhausted,
    #[error("the Q counter set is not allocated")]
    NotAllocated,
    #[error("the Q counter set belongs to another user context")]
    NotOwner,
}

/// Who has a set, and for what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetInfo {
    pub uid: u16,
    pub role: SetRole,
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    /// Rises when the set is freed, which strands every reference to it.
    generation: u32,
    allocation: Option<SetInfo>,
    values: [u32; QCounter::COUNT],
}

/// The Q counter sets of a function.
#[derive(Clone, Debug)]
pub struct QCounterSets {
    /// By id. Slot 0 is never allocated, and takes the counts of queues without a set.
    slots: Box<[Slot; 256]>,
    limit: u8,
    /// The first set that QPs named, which for the RDMA driver is the port's default set.
    default_id: Option<u8>,
    /// The final values of freed RDMA sets, which the kernel keeps in the port's totals.
    history: [u64; QCounter::COUNT],
}

impl QCounterSets {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            slots: Box::new([Slot::default(); 256]),
            limit: u8::try_from(limit).unwrap_or(u8::MAX),
            default_id: None,
            history: [0; _],
        }
    }

    /// How many sets can be allocated at once.
    pub fn limit(&self) -> u8 {
        self.limit
    }

    /// Allocates the lowest free id to `uid`, with every counter at zero.
    pub fn allocate(&mut self, uid: u16) -> Result<CounterSetId, SetError> {
        let id = (1..=self.limit)
            .find(|&id| self.slots[usize::from(id)].allocation.is_none())
            .ok_or(SetError::Exhausted)?;
        let role = match uid {
            0 => SetRole::Unused,
            SHARED_UID => SetRole::Rdma,
            _ => SetRole::Private,
        };
        let slot = &mut self.slots[usize::from(id)];
        slot.allocation = Some(SetInfo { uid, role });
        slot.values = [0; _];
        Ok(CounterSetId(id.into()))
    }

    /// Frees a set, even one that queues still name. The kernel, `uid` 0, may free any.
    pub fn free(&mut self, id: CounterSetId, uid: u16) -> Result<(), SetError> {
        let (set, allocation) = self.find(id).ok_or(SetError::NotAllocated)?;
        if uid != 0 && uid != allocation.uid {
            return Err(SetError::NotOwner);
        }
        self.release(set.id);
        Ok(())
    }

    pub(crate) fn release_all(&mut self) {
        (1..=self.limit).for_each(|id| self.release(id));
        self.history = [0; _];
    }

    fn release(&mut self, id: u8) {
        let slot = &mut self.slots[usize::from(id)];
        slot.generation = slot.generation.wrapping_add(1);
        let role = slot.allocation.take().map(|allocation| allocation.role);
        if self.default_id == Some(id) {
            // The RDMA driver is leaving, and its totals go with it.
            self.default_id = None;
            self.history = [0; _];
        } else if role == Some(SetRole::Rdma) {
            for (total, value) in self.history.iter_mut().zip(slot.values) {
                *total += u64::from(value);
            }
        }
    }

    fn find(&self, id: CounterSetId) -> Option<(SetRef, SetInfo)> {
        let id = u8::try_from(id.0).ok()?;
        let slot = &self.slots[usize::from(id)];
        Some((SetRef { id, generation: slot.generation }, slot.allocation?))
    }

    /// A reference to the set, if it is allocated.
    pub fn reference(&self, id: CounterSetId) -> Option<SetRef> {
        self.find(id).map(|(set, _)| set)
    }

    /// A reference to a set that `uid` may read and name: its own or a shared one, or any for 0.
    pub fn reference_for(&self, id: CounterSetId, uid: u16) -> Result<SetRef, SetError> {
        let (set, allocation) = self.find(id).ok_or(SetError::NotAllocated)?;
        let allowed = uid == 0 || allocation.uid == uid || allocation.uid == SHARED_UID;
        allowed.then_some(set).ok_or(SetError::NotOwner)
    }

    /// The set that a queue of `uid` counts into when it names `id`, where 0 is none.
    pub fn named_by_queue(&self, id: CounterSetId, uid: u16) -> Result<SetRef, SetError> {
        if id.0 == 0 { Ok(SetRef::default()) } else { self.reference_for(id, uid) }
    }

    /// Records what a set was named for. Of several roles, the last in [`SetRole`] stands.
    pub fn note_role(&mut self, set: SetRef, role: SetRole) {
        if let Some(allocation) = self.live(set).and_then(|slot| slot.allocation.as_mut()) {
            allocation.role = allocation.role.max(role);
            if allocation.role == SetRole::Rdma {
                self.default_id.get_or_insert(set.id);
            }
        }
    }

    #[inline]
    fn live(&mut self, set: SetRef) -> Option<&mut Slot> {
        let slot = &mut self.slots[usize::from(set.id)];
        (slot.generation == set.generation).then_some(slot)
    }

    /// Counts events. Returns false if they are lost because the set has been freed.
    #[inline]
    pub fn add(&mut self, set: SetRef, counter: QCounter, events: u32) -> bool {
        let value = self.live(set).map(|slot| &mut slot.values[counter as usize]);
        value.map(|value| *value = value.wrapping_add(events)).is_some()
    }

    /// One counter of a set; zero if the set is gone.
    pub fn value(&self, set: SetRef, counter: QCounter) -> u32 {
        let slot = &self.slots[usize::from(set.id)];
        let live = slot.allocation.is_some() && slot.generation == set.generation;
        if live { slot.values[counter as usize] } else { 0 }
    }

    /// Zeroes every counter of a set.
    pub fn clear(&mut self, set: SetRef) {
        if let Some(slot) = self.live(set) {
            slot.values = [0; _];
        }
    }

    /// Every allocated set.
    pub fn iter(&self) -> impl Iterator<Item = (SetRef, SetInfo)> {
        (1..=self.limit).filter_map(|id| self.find(CounterSetId(id.into())))
    }

    fn with_role(&self, role: SetRole) -> impl Iterator<Item = SetRef> {
        self.iter().filter(move |(_, info)| info.role == role).map(|(set, _)| set)
    }

    /// A counter summed as the driver sums it: over the sets of a role, freed RDMA sets included.
    pub(crate) fn total(&self, role: SetRole, counter: QCounter) -> u64 {
        let freed = if role == SetRole::Rdma { self.history[counter as usize] } else { 0 };
        freed + self.with_role(role).map(|set| u64::from(self.value(set, counter))).sum::<u64>()
    }

    /// A counter summed over every set, freed RDMA sets included. It wraps as each of them does.
    pub(crate) fn aggregate(&self, counter: QCounter) -> u32 {
        let values = self.iter().map(|(set, _)| self.value(set, counter));
        values.fold(self.history[counter as usize].wrapping_as::<u32>(), u32::wrapping_add)
    }

    /// The set that queues of a role count into unless they are bound to another.
    pub(crate) fn default_for(&self, role: SetRole) -> Option<SetRef> {
        self.with_role(role).find(|set| role != SetRole::Rdma || self.default_id == Some(set.id))
    }

    pub(crate) fn preset(&mut self, set: SetRef, counter: QCounter, value: u32) {
        if let Some(slot) = self.live(set) {
            slot.values[counter as usize] = value;
        }
    }
}
