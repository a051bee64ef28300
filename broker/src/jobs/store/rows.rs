//! Rows in memory, each marked with the generation that last wrote it.
//!
//! Lookups go through a hash table. The ordered index costs several times as much to keep, so a store gets one
//! only once somebody asks it for a range: standbys and plain aggregations never do.

use std::{collections::BTreeSet, hash::BuildHasher, mem::size_of};

use fjall::Slice;
// The table's order and capacity depend on the hasher's seed, and a simulated run must replay.
#[cfg(feature = "sim")]
use foldhash::fast::FixedState as Hasher;
#[cfg(not(feature = "sim"))]
use foldhash::fast::RandomState as Hasher;
use hashbrown::{HashTable, hash_table::Entry};

use super::{KeyRange, StoreId};

/// A [`Slice`] holds this many bytes without an allocation.
const INLINE_BYTES: usize = 20;
/// A reference count, and the allocator's rounding.
const ALLOCATION_OVERHEAD: usize = 16;
/// A key in a B-tree whose nodes are two thirds full.
const INDEX_BYTES_PER_KEY: usize = 40;

/// One key, with its value or the fact that it was deleted.
#[derive(Clone)]
pub struct Row {
    pub key: Slice,
    value: Slice,
    deleted: bool,
    pub generation: u32,
}

impl Row {
    pub fn value(&self) -> Option<&Slice> {
        (!self.deleted).then_some(&self.value)
    }

    fn heap_bytes(&self) -> usize {
        heap_bytes(&self.key) + heap_bytes(&self.value)
    }
}

fn heap_bytes(bytes: &[u8]) -> usize {
    if bytes.len() > INLINE_BYTES { bytes.len() + ALLOCATION_OVERHEAD } else { 0 }
}

/// The rows of one store.
#[derive(Default)]
pub struct Rows {
    table: HashTable<Row>,
    hasher: Hasher,
    order: Option<BTreeSet<Slice>>,
    heap_bytes: usize,
}

impl Rows {
    pub fn get(&self, key: &[u8]) -> Option<&Row> {
        if self.table.is_empty() {
            return None;
        }
        self.table.find(self.hasher.hash_one(key), |row| *row.key == *key)
    }

    /// Sets a key's value, or marks the key as deleted.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>, generation: u32) {
        let (deleted, value) = (value.is_none(), Slice::new(value.unwrap_or_default()));
        self.heap_bytes += heap_bytes(&value);
        let rehash = |row: &Row| self.hasher.hash_one(&*row.key);
        match self.table.entry(self.hasher.hash_one(key), |row| *row.key == *key, rehash) {
            Entry::Occupied(entry) => {
                let row = entry.into_mut();
                self.heap_bytes -= heap_bytes(&row.value);
                (row.value, row.deleted, row.generation) = (value, deleted, generation);
            }
            Entry::Vacant(entry) => {
                let key = Slice::new(key);
                self.heap_bytes += heap_bytes(&key);
                if let Some(order) = &mut self.order {
                    order.insert(key.clone());
                }
                entry.insert(Row { key, value, deleted, generation });
            }
        }
    }

    /// Forgets a key altogether.
    pub fn remove(&mut self, key: &[u8]) {
        if let Ok(entry) = self.table.find_entry(self.hasher.hash_one(key), |row| *row.key == *key) {
            self.heap_bytes -= entry.remove().0.heap_bytes();
            if let Some(order) = &mut self.order {
                order.remove(key);
            }
        }
    }

    /// Forgets the rows that `keep` turns down, and gives back their memory.
    pub fn retain(&mut self, keep: impl Fn(&Row) -> bool) {
        let before = self.table.len();
        self.table.retain(|row| {
            let kept = keep(row);
            if !kept {
                self.heap_bytes -= row.heap_bytes();
            }
            kept
        });
        if let Some(order) = self.order.as_mut().filter(|_| self.table.len() < before) {
            order
                .retain(|key| self.table.find(self.hasher.hash_one(&**key), |row| row.key == *key).is_some());
        }
        // Room for as many rows as there were is likely to be needed again, but no more.
        if self.table.capacity() > 4 * before {
            self.shrink_to(before);
        }
    }

    pub fn shrink_to(&mut self, rows: usize) {
        self.table.shrink_to(rows, |row| self.hasher.hash_one(&*row.key));
    }

    /// Every row, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &Row> {
        self.table.iter()
    }

    /// The rows in a range, deleted ones included, in the range's direction.
    pub fn range(&mut self, range: KeyRange<'_>) -> impl Iterator<Item = &Row> {
        self.order.get_or_insert_with(|| self.table.iter().map(|row| row.key.clone()).collect());
        let this = &*self;
        let order = this.order.as_ref().filter(|_| !range.is_empty());
        let mut keys = order.map(|order| order.range::<[u8], _>(range.bounds())).unwrap_or_default();
        let reverse = range.reverse;
        std::iter::from_fn(move || this.get(if reverse { keys.next_back() } else { keys.next() }?))
    }

    pub fn memory_bytes(&self) -> usize {
        let index = self.order.as_ref().map_or(0, |order| order.len() * INDEX_BYTES_PER_KEY);
        self.table.capacity() * (size_of::<Row>() + 1) * 8 / 7 + self.heap_bytes + index
    }
}

/// The rows of several stores. A stage has few, so a list finds one faster than a map would.
#[derive(Default)]
pub struct Layer(Vec<(StoreId, Rows)>);

impl Layer {
    pub fn get(&self, id: StoreId, key: &[u8]) -> Option<&Row> {
        self.0.iter().find(|(other, _)| *other == id)?.1.get(key)
    }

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

    /// The rows that were written in this generation or a later one, in no order.
    pub fn written_since(&self, generation: u32) -> impl Iterator<Item = (StoreId, &Row)> {
        let rows = self.0.iter().flat_map(|(id, rows)| rows.iter().map(|row| (*id, row)));
        rows.filter(move |(_, row)| row.generation >= generation)
    }

    /// The memory of all stores but these.
    pub fn memory_bytes(&self, except: &[StoreId]) -> usize {
        self.0.iter().filter(|(id, _)| !except.contains(id)).map(|(_, rows)| rows.memory_bytes()).sum()
    }
}
