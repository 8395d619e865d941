//! Numbered objects, with the references between them counted.

use std::collections::VecDeque;
use std::marker::PhantomData;

use az::SaturatingAs;
use cxemu_ifc::Id;

/// How many freed ids rest before the oldest is used again, so that a stale id finds nothing.
const RESTING_IDS: usize = 256;

/// Why a table refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableError {
    Full,
    Missing,
    InUse,
}

#[derive(Debug)]
struct Slot<T> {
    object: Option<Box<T>>,
    users: u32,
}

/// Objects of one kind. Memory follows the most that were ever alive, not the limit.
#[derive(Debug)]
pub struct Table<I, T> {
    slots: Vec<Slot<T>>,
    freed: VecDeque<u32>,
    first: u32,
    end: u32,
    id: PhantomData<I>,
}

impl<I: Id, T> Table<I, T> {
    /// A table that hands out the numbers of `ids`.
    pub fn new(ids: std::ops::Range<u32>) -> Self {
        let (first, end) = (ids.start, ids.end);
        Self { slots: Vec::new(), freed: VecDeque::new(), first, end, id: PhantomData }
    }

    /// Stores the object that `make` builds for its new id.
    pub fn insert_with(&mut self, make: impl FnOnce(I) -> T) -> Result<I, TableError> {
        let fresh = self.first + self.slots.len().saturating_as::<u32>();
        let number = if fresh < self.end && self.freed.len() <= RESTING_IDS {
            self.slots.push(Slot { object: None, users: 0 });
            fresh
        } else {
            self.freed.pop_front().ok_or(TableError::Full)?
        };
        let id = I::new(number);
        self.put_back(id, Box::new(make(id)));
        Ok(id)
    }

    /// Stores `object` under a new id.
    pub fn insert(&mut self, object: T) -> Result<I, TableError> {
        self.insert_with(|_| object)
    }

    /// Removes an object that nothing refers to.
    pub fn remove(&mut self, id: I) -> Result<T, TableError> {
        let slot = self.slot_mut(id).ok_or(TableError::Missing)?;
        if slot.users > 0 {
            return Err(TableError::InUse);
        }
        let object = slot.object.take().ok_or(TableError::Missing)?;
        self.freed.push_back(id.number());
        Ok(*object)
    }

    #[inline]
    fn slot_mut(&mut self, id: I) -> Option<&mut Slot<T>> {
        self.slots.get_mut(id.number().wrapping_sub(self.first) as usize)
    }

    /// The object with this id.
    #[inline]
    pub fn get(&self, id: I) -> Option<&T> {
        self.slots.get(id.number().wrapping_sub(self.first) as usize)?.object.as_deref()
    }

    /// The object with this id.
    #[inline]
    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        self.slot_mut(id)?.object.as_deref_mut()
    }

    /// Whether an object has this id.
    pub fn contains(&self, id: I) -> bool {
        self.get(id).is_some()
    }

    /// Records a reference to a live object, which keeps it from being removed.
    pub fn hold(&mut self, id: I) {
        if let Some(slot) = self.slot_mut(id).filter(|slot| slot.object.is_some()) {
            slot.users += 1;
        }
    }

    /// Drops a reference that [`hold`](Self::hold) recorded.
    pub fn release(&mut self, id: I) {
        if let Some(slot) = self.slot_mut(id) {
            slot.users = slot.users.saturating_sub(1);
        }
    }

    /// Lends an object out, so that it can act on the table's owner.
    #[inline]
    pub(crate) fn take(&mut self, id: I) -> Option<Box<T>> {
        self.slot_mut(id)?.object.take()
    }

    /// Returns an object that [`take`](Self::take) lent out.
    #[inline]
    pub(crate) fn put_back(&mut self, id: I, object: Box<T>) {
        if let Some(slot) = self.slot_mut(id) {
            slot.object = Some(object);
        }
    }

    /// Every object, by rising id.
    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        (self.first..)
            .zip(&self.slots)
            .filter_map(|(number, slot)| Some((I::new(number), slot.object.as_deref()?)))
    }
}
