//! What the data path sees of a kernel driver's mistakes.

use cxemu_counters::{QCounter, SetRef};
use cxemu_ifc::{CounterSetId, IdSpace, Qpn};
use cxemu_pcie::{DmaAddress, GuestMemory};

use crate::DataPath;

/// How many mistakes wait to be collected. A queue repeats its mistake with every packet.
const UNCOLLECTED: usize = 64;

/// Something that no user program can cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    /// The object with this id led to an address at which the guest has no memory.
    StrayDma { space: IdSpace, id: u32, address: DmaAddress },
    /// A queue counted into a set that had been freed.
    FreedSet { qpn: Qpn, set: CounterSetId },
}

/// The mistakes that have not been collected.
#[derive(Debug, Default)]
pub struct Mistakes(Vec<Mistake>);

impl Mistakes {
    #[cold]
    fn note(&mut self, mistake: Mistake) {
        if self.0.len() < UNCOLLECTED && !self.0.contains(&mistake) {
            self.0.push(mistake);
        }
    }

    /// Lays a failed access to `memory`, if there has just been one, to an object's charge.
    #[inline]
    pub(crate) fn blame(&mut self, memory: &GuestMemory, space: IdSpace, id: u32) {
        if let Some(address) = memory.take_stray_access() {
            self.note(Mistake::StrayDma { space, id, address });
        }
    }

    /// Those since the last call.
    pub fn take(&mut self) -> impl Iterator<Item = Mistake> {
        self.0.drain(..)
    }
}

impl DataPath {
    /// Counts events of a queue in its set.
    #[inline]
    pub(crate) fn count(&mut self, qpn: Qpn, set: SetRef, counter: QCounter, events: u32) {
        if !self.counters.sets.add(set, counter, events) {
            self.mistakes.note(Mistake::FreedSet { qpn, set: set.id() });
        }
    }
}
