//! A counter's value: its events, moved by clearing and presetting, and kept to its width.

#![expect(clippy::indexing_slicing, reason = "there is an adjustment for each entry of the table")]

use crate::table::{Entry, Source};
use crate::{Counters, Reply};
use cxemu_ifc::PortCounterGroup as Group;

impl Counters {
    /// What the entry's events add up to, before any clearing or preset.
    fn raw(&self, entry: &Entry) -> u64 {
        match entry.row.source {
            Source::Field { read, .. } => read(self, entry.priority),
            _ => 0,
        }
    }

    /// The value that a user sees for the entry.
    pub(crate) fn read(&self, entry: &Entry) -> u64 {
        match entry.row.source {
            Source::Set { counter, role, .. } => self.sets.total(role, counter),
            Source::Sum { divisor, .. } => self.undivided(entry) / divisor,
            Source::Field { reply, .. } => {
                let value = self.raw(entry).wrapping_add(self.adjustments[entry.index]);
                // InfiniBand's port counters stop at their maximum; all others wrap.
                let stops = reply == Reply::Port(Group::INFINIBAND_PORT);
                if stops { value.min(entry.max()) } else { value & entry.max() }
            }
            Source::Flow | Source::Driver => 0,
        }
    }

    /// The sum of the entry's terms.
    fn undivided(&self, entry: &Entry) -> u64 {
        entry.terms().map(|term| self.read(term)).fold(0, u64::wrapping_add)
    }

    /// Makes a field read `value` from now, plus whatever it goes on to count.
    pub(crate) fn adjust(&mut self, entry: &Entry, value: u64) {
        self.adjustments[entry.index] = value.wrapping_sub(self.raw(entry));
    }
}
