//! The latest offset of each key, within a memory budget.
//!
//! Whole keys are kept, not digests of them, so two keys are never taken for one.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

#[derive(Clone, Copy)]
struct Slot {
    start: u32,
    len: u32,
    offset: i64,
}

impl Slot {
    fn key<'a>(&self, keys: &'a [u8]) -> &'a [u8] {
        &keys[self.start as usize..][..self.len as usize]
    }
}

/// A slot and its control byte, in a table that has just doubled and whose old half is still alive.
const SLOT_COST: usize = (size_of::<Slot>() + 1) * 3 * 8 / 7;

pub(super) struct KeyMap {
    budget: usize,
    hasher: RandomState,
    slots: HashTable<Slot>,
    keys: Vec<u8>,
}

impl KeyMap {
    pub fn new(budget: usize) -> Self {
        // Slots address `keys` with 32 bits.
        let budget = budget.min(1 << 31);
        Self { budget, hasher: RandomState::default(), slots: HashTable::new(), keys: Vec::new() }
    }

    pub fn get(&self, key: &[u8]) -> Option<i64> {
        self.slots.find(self.hasher.hash_one(key), |slot| slot.key(&self.keys) == key).map(|slot| slot.offset)
    }

    /// False if the key is new and there is no room. The first key always fits, so every pass gets on.
    pub fn insert(&mut self, key: &[u8], offset: i64) -> bool {
        let hash = self.hasher.hash_one(key);
        if let Some(slot) = self.slots.find_mut(hash, |slot| slot.key(&self.keys) == key) {
            slot.offset = offset;
            return true;
        }
        let cost = self.keys.len() + key.len() + (self.slots.len() + 1) * SLOT_COST;
        if cost > self.budget && !self.slots.is_empty() {
            return false;
        }
        let slot = Slot { start: self.keys.len() as u32, len: key.len() as u32, offset };
        self.keys.extend_from_slice(key);
        self.slots.insert_unique(hash, slot, |slot| self.hasher.hash_one(slot.key(&self.keys)));
        true
    }
}
