//! How often entries and miss chains name each TIR and table.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::Target;

/// A count for each object that is named at least once.
#[derive(Debug, Default)]
pub(crate) struct References(HashMap<Target, usize>);

impl References {
    pub(crate) fn contains(&self, target: Target) -> bool {
        self.0.contains_key(&target)
    }

    pub(crate) fn hold(&mut self, targets: impl IntoIterator<Item = Target>) {
        for target in targets {
            *self.0.entry(target).or_default() += 1;
        }
    }

    pub(crate) fn release(&mut self, targets: impl IntoIterator<Item = Target>) {
        for target in targets {
            if let Entry::Occupied(mut count) = self.0.entry(target) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }
}
