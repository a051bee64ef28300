//! Rows in memory, each marked with the generation that last wrote it.
//!
//! Lookups go through a hash table. The ordered index costs several times as much to keep, so it takes in new
//! keys only when somebody asks for a range: standbys and plain aggregations never do.

use std::{collections::BTreeSet, hash::BuildHasher, mem::size_of, sync::LazyLock};

// A table's capacity after removals depends on the hasher's seed, and a simulated run must replay.
#[cfg(feature = "sim")]
use foldhash::fast::FixedState as Hasher;
#[cfg(not(feature = "sim"))]
use foldhash::fast::RandomState as Hasher;
use hashbrown::{HashTable, hash_table::Entry};
use smallvec::SmallVec;

use super::{
    KeyRange, StoreId,
    heap::{Heap, Place, Row},
};

/// One for all tables, so that a key is hashed once on its way through the layers.
static HASHER: LazyLock<Hasher> = LazyLock::new(Hasher::default);

type OrderedKey = SmallVec<[u8; 32]>;

/// A key with its hash.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    hash: u32,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: HASHER.hash_one(bytes) as u32 }
    }

    #[inline]
    fn is_in(self, heap: &Heap) -> impl Fn(&Slot) -> bool {
        move |slot| slot.hash == self.hash && heap.get(slot.place).key == self.bytes
    }
}

/// With the hash at hand, the table grows without touching a row.
struct Slot {
    hash: u32,
    place: Place,
}

/// The table takes both the low and the high bits of a hash.
#[inline]
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[derive(Default)]
struct Order {
    keys: BTreeSet<OrderedKey>,
    /// Rows from here on may be missing.
    through: Place,
    /// What the keys that are too long for their slots take.
    long_key_bytes: usize,
}

fn long_key_bytes(key: &OrderedKey) -> usize {
    if key.spilled() { key.len() } else { 0 }
}

/// The rows of one store.
#[derive(Default)]
pub struct Rows {
    heap: Heap,
    table: HashTable<Slot>,
    order: Option<Order>,
}

impl Rows {
    #[inline(always)]
    pub fn get(&self, key: Key<'_>) -> Option<Row<'_>> {
        self.table.find(widened(key.hash), key.is_in(&self.heap)).map(|slot| self.heap.get(slot.place))
    }

    /// Sets a key's value, or marks the key as deleted.
    pub fn set(&mut self, key: Key<'_>, value: Option<&[u8]>, generation: u32) {
        let row = Row { key: key.bytes, value, generation };
        let entry = self.table.entry(widened(key.hash), key.is_in(&self.heap), |slot| widened(slot.hash));
        match entry {
            Entry::Occupied(entry) => {
                let slot = entry.into_mut();
                slot.place = self.heap.replace(slot.place, row);
                self.repack_if_wasteful();
            }
            Entry::Vacant(entry) => {
                entry.insert(Slot { hash: key.hash, place: self.heap.push(row) });
            }
        }
    }

    /// Forgets a key altogether.
    pub fn remove(&mut self, key: Key<'_>) {
        let Ok(entry) = self.table.find_entry(widened(key.hash), key.is_in(&self.heap)) else { return };
        self.heap.discard(entry.remove().0.place);
        if let Some(order) = &mut self.order {
            order.long_key_bytes -= order.keys.take(key.bytes).as_ref().map_or(0, long_key_bytes);
        }
        self.repack_if_wasteful();
    }

    /// Forgets the rows that `keep` turns down, and gives back their memory.
    pub fn retain(&mut self, keep: impl Fn(&Row<'_>) -> bool) {
        let kept = self.iter().filter(&keep).count();
        if kept == 0 {
            return *self = Self::default();
        } else if kept == self.table.len() {
            return;
        }
        // Sorting the rest again is then less work than picking out those that go.
        self.order.take_if(|_| kept < self.table.len() / 2);
        self.repack(kept, keep);
        if let Some(mut order) = self.order.take() {
            order.keys.retain(|key| self.get(Key::new(key)).is_some());
            order.long_key_bytes = order.keys.iter().map(long_key_bytes).sum();
            self.order = Some(order);
        }
    }

    #[inline]
    fn repack_if_wasteful(&mut self) {
        if self.heap.is_wasteful() {
            self.repack(self.table.len(), |_| true);
        }
    }

    #[cold]
    fn repack(&mut self, count: usize, keep: impl Fn(&Row<'_>) -> bool) {
        self.update_order();
        // The old table is freed first.
        self.table = HashTable::new();
        self.table.reserve(count, |slot| widened(slot.hash));
        std::mem::take(&mut self.heap).drain(|row| {
            if keep(&row) {
                let slot = Slot { hash: Key::new(row.key).hash, place: self.heap.push(row) };
                self.table.insert_unique(widened(slot.hash), slot, |slot| widened(slot.hash));
            }
        });
        self.order.iter_mut().for_each(|order| order.through = self.heap.end());
    }

    fn update_order(&mut self) {
        let Some(order) = self.order.as_mut().filter(|order| order.through < self.heap.end()) else { return };
        let keys = self.heap.rows_from(order.through).map(|(_, row)| OrderedKey::from_slice(row.key));
        if order.keys.is_empty() {
            order.keys = keys.collect();
            order.long_key_bytes = order.keys.iter().map(long_key_bytes).sum();
        } else {
            for key in keys {
                let bytes = long_key_bytes(&key);
                order.long_key_bytes += if order.keys.insert(key) { bytes } else { 0 };
            }
        }
        order.through = self.heap.end();
    }

    /// Every row, roughly in the order of writing.
    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        self.heap.rows().map(|(_, row)| row)
    }

    /// The rows in a range, deleted ones included, in the range's direction.
    pub fn range<'a>(&'a mut self, range: KeyRange<'_>) -> impl Iterator<Item = Row<'a>> + use<'a> {
        if !self.table.is_empty() {
            self.order.get_or_insert_default();
            self.update_order();
        }
        let this = &*self;
        let order = this.order.as_ref().filter(|_| !range.is_empty());
        let mut keys = order.map(|order| order.keys.range::<[u8], _>(range.bounds())).unwrap_or_default();
        let reverse = range.reverse;
        std::iter::from_fn(move || this.get(Key::new(if reverse { keys.next_back() } else { keys.next() }?)))
    }

    pub fn memory_bytes(&self) -> usize {
        // A B-tree's nodes are about two thirds full.
        let index = |order: &Order| order.keys.len() * size_of::<OrderedKey>() * 3 / 2 + order.long_key_bytes;
        self.table.allocation_size() + self.heap.memory_bytes() + self.order.as_ref().map_or(0, index)
    }
}

/// The rows of several stores. A stage has few, so a list finds one faster than a map would.
#[derive(Default)]
pub struct Layer(Vec<(StoreId, Rows)>);

impl Layer {
    #[inline]
    pub fn get(&self, id: StoreId, key: Key<'_>) -> Option<Row<'_>> {
        self.0.iter().find(|(other, _)| *other == id)?.1.get(key)
    }

    #[inline]
    pub fn rows(&mut self, id: StoreId) -> &mut Rows {
        let position = self.0.iter().position(|(other, _)| *other == id).unwrap_or_else(|| {
            self.0.push((id, Rows::default()));
            self.0.len() - 1
        });
        &mut self.0[position].1
    }

    pub fn stores(&mut self) -> impl Iterator<Item = (StoreId, &mut Rows)> {
        self.0.iter_mut().map(|(id, rows)| (*id, rows))
    }

    pub fn iter(&self) -> impl Iterator<Item = (StoreId, Row<'_>)> {
        self.0.iter().flat_map(|(id, rows)| rows.iter().map(|row| (*id, row)))
    }

    /// A copy of the rows that were written in this generation or a later one.
    pub fn copy_since(&self, generation: u32) -> Vec<(StoreId, Heap)> {
        let copy = |(id, rows): &(StoreId, Rows)| {
            let mut heap = Heap::default();
            for row in rows.iter().filter(|row| row.generation >= generation) {
                heap.push(row);
            }
            (*id, heap)
        };
        self.0.iter().map(copy).collect()
    }

    /// The memory of all stores but these.
    pub fn memory_bytes(&self, except: &[StoreId]) -> usize {
        self.0.iter().filter(|(id, _)| !except.contains(id)).map(|(_, rows)| rows.memory_bytes()).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn rows_that_keep_changing_stay_right_and_take_bounded_room() {
        let (mut rng, mut rows, mut model) = (fastrand::Rng::with_seed(1), Rows::default(), BTreeMap::new());
        for step in 0..30_000 {
            let key = vec![rng.u8(..100); rng.usize(31..35)];
            match rng.u16(..1000) {
                ..700 => {
                    let length = if rng.u8(..) == 0 { 3000 } else { 30 * rng.usize(..4) };
                    let value = rng.bool().then(|| vec![rng.u8(..); length]);
                    rows.set(Key::new(&key), value.as_deref(), step);
                    model.insert(key, (value, step));
                }
                700..990 => {
                    rows.remove(Key::new(&key));
                    model.remove(&key);
                }
                990 => {
                    let oldest = step.saturating_sub(rng.u32(..1000));
                    rows.retain(|row| row.generation >= oldest);
                    model.retain(|_, (_, generation)| *generation >= oldest);
                }
                _ => {
                    let owned = |row: Row<'_>| (row.key.to_vec(), (row.value.map(Vec::from), row.generation));
                    assert!(rows.range(KeyRange::ALL).map(owned).eq(model.clone()), "step {step}");
                    assert_eq!(rows.iter().count(), model.len());
                    assert!(rows.memory_bytes() < 200_000, "{} bytes", rows.memory_bytes());
                }
            }
        }
    }
}
