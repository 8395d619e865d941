//! A map with next to no spare room for objects whose ids are close together, as the firmware's are.

use rustc_hash::FxHashMap;

use super::roles::Key;

/// So many neighbouring ids share an allocation, which stays once it is made.
const BLOCK: u32 = 32;

pub(super) struct ObjectMap<T> {
    /// By the first key of each.
    blocks: FxHashMap<Key, Box<[Option<T>; BLOCK as usize]>>,
}

/// A key's block, and its place there.
fn locate((space, id): Key) -> (Key, usize) {
    ((space, id - id % BLOCK), (id % BLOCK) as usize)
}

impl<T> ObjectMap<T> {
    pub fn new() -> Self {
        Self { blocks: FxHashMap::default() }
    }

    pub fn get(&self, key: Key) -> Option<&T> {
        let (block, place) = locate(key);
        self.blocks.get(&block)?.get(place)?.as_ref()
    }

    pub fn contains(&self, key: Key) -> bool {
        self.get(key).is_some()
    }

    fn slot(&mut self, key: Key) -> Option<&mut Option<T>> {
        let (block, place) = locate(key);
        self.blocks.get_mut(&block)?.get_mut(place)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.slot(key)?.as_mut()
    }

    pub fn insert(&mut self, key: Key, value: T) {
        self.blocks.entry(locate(key).0).or_default();
        if let Some(slot) = self.slot(key) {
            *slot = Some(value);
        }
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.slot(key)?.take()
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        self.blocks.iter().flat_map(|(&(space, first), block)| {
            let slots = (0..BLOCK).zip(block.iter());
            slots.filter_map(move |(place, slot)| Some(((space, first + place), slot.as_ref()?)))
        })
    }
}
