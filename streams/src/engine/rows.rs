//! A typed write-back cache over one store.
//!
//! Changed rows stay until the next commit, which comes early if they pile up. The rest are evicted, those
//! not used since the last eviction first. Rows are kept in the order of their first use, so that what a
//! task writes does not depend on a hasher's seed.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Cx, Done, key_bytes, stored};
use crate::row::{self, RowHeader};
use crate::{Key, Value, Windowed};

/// What the map itself spends on a row.
const INDEX_BYTES: usize = 24;

/// How a store's keys become bytes and come back.
pub(crate) struct KeyLayout<K> {
    write: fn(&K, &mut Vec<u8>, &mut Vec<u8>) -> Done,
    pub read: fn(&[u8]) -> Done<K>,
}

impl<K> Clone for KeyLayout<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for KeyLayout<K> {}

impl<K: Key> KeyLayout<K> {
    pub fn plain() -> Self {
        Self {
            write: |key, out, scratch| key_bytes(key, scratch).map(|bytes| out.extend_from_slice(bytes)),
            read: |bytes| stored(Some(bytes)),
        }
    }
}

impl<K: Key> KeyLayout<Windowed<K>> {
    pub fn windowed() -> Self {
        Self {
            write: |key, out, scratch| {
                key_bytes(&key.key, scratch).map(|bytes| row::put_window_key(out, bytes, key.window))
            },
            read: |bytes| {
                let (key, window) = row::read_window_key(bytes)?;
                Ok(Windowed { key: stored(Some(&key))?, window })
            },
        }
    }
}

/// A row, or the knowledge that there is none.
pub(crate) struct Slot<V> {
    pub value: Option<V>,
    pub header: RowHeader,
    /// A place in a list of the owner's, which it must clear before rows are evicted.
    pub mark: Option<u32>,
    dirty: bool,
    in_store: bool,
    used: bool,
    encoded_bytes: u32,
}

pub(crate) struct Rows<K, V> {
    pub store: usize,
    pub layout: KeyLayout<K>,
    slots: IndexMap<K, Slot<V>, RandomState>,
    dirty: Vec<usize>,
    dirty_bytes: usize,
    bytes: usize,
    key: Vec<u8>,
    value: Vec<u8>,
    scratch: Vec<u8>,
}

impl<K: Key, V: Value> Rows<K, V> {
    const SLOT_BYTES: usize = size_of::<(K, Slot<V>)>() + INDEX_BYTES;

    pub fn new(store: usize, layout: KeyLayout<K>) -> Self {
        let (key, value, scratch) = Default::default();
        let slots = IndexMap::default();
        Self { store, layout, slots, dirty: Vec::new(), dirty_bytes: 0, bytes: 0, key, value, scratch }
    }

    /// The place of a key's slot, which holds until the next [`settle`](Self::settle).
    #[inline]
    pub fn find(&mut self, cx: &mut Cx<'_>, key: &K) -> Done<usize> {
        match self.slots.get_full_mut(key) {
            Some((index, _, slot)) => {
                slot.used = true;
                Ok(index)
            }
            None => self.load(cx, key),
        }
    }

    /// The place of a key's slot, if it has one now.
    #[inline]
    pub fn cached(&self, key: &K) -> Option<usize> {
        self.slots.get_index_of(key)
    }

    /// A key's slot.
    #[inline]
    pub fn get(&mut self, cx: &mut Cx<'_>, key: &K) -> Done<&Slot<V>> {
        self.find(cx, key).map(|index| &self.slots[index])
    }

    #[inline]
    pub fn at(&self, index: usize) -> (&K, &Slot<V>) {
        self.slots.get_index(index).expect("places hold until rows are evicted")
    }

    /// A slot whose value and header stay as they are.
    #[inline]
    pub fn peek(&mut self, index: usize) -> &mut Slot<V> {
        &mut self.slots[index]
    }

    /// A slot that is about to change.
    #[inline]
    pub fn change(&mut self, index: usize) -> &mut Slot<V> {
        let slot = &mut self.slots[index];
        if !slot.dirty {
            slot.dirty = true;
            self.dirty.push(index);
            self.dirty_bytes += slot.encoded_bytes as usize + 16;
        }
        slot
    }

    /// The bytes by which a key is stored.
    pub fn stored_key(&mut self, key: &K) -> Done<&[u8]> {
        self.key.clear();
        (self.layout.write)(key, &mut self.key, &mut self.scratch)?;
        Ok(&self.key)
    }

    /// Writes a row straight to the store, without reading it or bringing it into the cache.
    pub fn write_through(&mut self, cx: &mut Cx<'_>, key: &K, value: Option<&V>, header: RowHeader) -> Done {
        self.stored_key(key)?;
        let bytes = write(cx, self.store, &self.key, value, header, &mut self.value, &mut self.scratch)?;
        if let Some(slot) = (!self.slots.is_empty()).then(|| self.slots.get_mut(key)).flatten() {
            (slot.value, slot.header, slot.in_store) = (value.cloned(), header, value.is_some());
            self.bytes = self.bytes + bytes as usize - slot.encoded_bytes as usize;
            slot.encoded_bytes = bytes;
        }
        Ok(())
    }

    /// Writes the changed rows. One that cannot be encoded is reported as a row of `operator`, and goes back
    /// to what the store holds.
    pub fn write_changes(&mut self, cx: &mut Cx<'_>, operator: &str) -> Done {
        for place in 0..self.dirty.len() {
            let index = self.dirty[place];
            cx.guard(|cx| self.write_slot(cx, index))?;
            if cx.has_failure() {
                let key = self.at(index).0.clone();
                cx.settle_row(operator, self.slots[index].header.timestamp, &key, None::<&V>)?;
                let stored = self.read(cx, &key)?;
                self.bytes =
                    self.bytes + stored.encoded_bytes as usize - self.slots[index].encoded_bytes as usize;
                self.slots[index] = stored;
            }
        }
        self.dirty.clear();
        self.dirty_bytes = 0;
        Ok(())
    }

    /// Writes one row now, so that a scan of the store finds it.
    pub fn write_slot(&mut self, cx: &mut Cx<'_>, index: usize) -> Done {
        let (key, slot) = self.slots.get_index_mut(index).expect("places hold until rows are evicted");
        if slot.dirty && (slot.in_store || slot.value.is_some()) {
            self.key.clear();
            (self.layout.write)(key, &mut self.key, &mut self.scratch)?;
            let value = slot.value.as_ref();
            let bytes =
                write(cx, self.store, &self.key, value, slot.header, &mut self.value, &mut self.scratch)?;
            self.bytes = self.bytes + bytes as usize - slot.encoded_bytes as usize;
            (slot.encoded_bytes, slot.in_store) = (bytes, value.is_some());
        }
        slot.dirty = false;
        Ok(())
    }

    /// Evicts rows if there are too many and none has changed, and says how many bytes are left to write.
    /// While the cache is far over its limit, that figure is large enough to bring on a commit.
    pub fn settle(&mut self, cx: &Cx<'_>) -> usize {
        let limit = cx.common.cache_bytes;
        if self.dirty.is_empty() && self.weight() > limit {
            self.evict(limit / 4 * 3);
        }
        let overfull = !self.dirty.is_empty() && self.weight() > limit.saturating_mul(2);
        if overfull { usize::MAX } else { self.dirty_bytes }
    }

    fn weight(&self) -> usize {
        self.slots.len() * Self::SLOT_BYTES + self.bytes
    }

    fn evict(&mut self, target: usize) {
        let weight_of = |slot: &Slot<V>| Self::SLOT_BYTES + slot.encoded_bytes as usize;
        let mut excess = self.weight() - target;
        let unused: usize = self.slots.values().filter(|slot| !slot.used).map(weight_of).sum();
        let mut used_excess = excess.saturating_sub(unused);
        excess -= used_excess;
        self.slots.retain(|_, slot| {
            let excess = if std::mem::take(&mut slot.used) { &mut used_excess } else { &mut excess };
            let keep = *excess == 0;
            if !keep {
                *excess = excess.saturating_sub(weight_of(slot));
                self.bytes -= slot.encoded_bytes as usize;
            }
            keep
        });
    }

    fn load(&mut self, cx: &mut Cx<'_>, key: &K) -> Done<usize> {
        let slot = self.read(cx, key)?;
        self.bytes += slot.encoded_bytes as usize;
        Ok(self.slots.insert_full(key.clone(), slot).0)
    }

    fn read(&mut self, cx: &mut Cx<'_>, key: &K) -> Done<Slot<V>> {
        self.stored_key(key)?;
        let found = cx.host.get(self.store, &self.key)?;
        let row = found.as_deref().map(row::read_value).transpose()?;
        Ok(Slot {
            value: row.map(|(_, value)| stored(value)).transpose()?,
            header: row.map_or(RowHeader { timestamp: i64::MIN, expires_at: None }, |(header, _)| header),
            mark: None,
            dirty: false,
            in_store: row.is_some(),
            used: false,
            encoded_bytes: (self.key.len() + found.as_ref().map_or(0, |bytes| bytes.len())) as u32,
        })
    }
}

/// Puts or deletes a row, and says how large it is.
fn write<V: Value>(
    cx: &mut Cx<'_>,
    store: usize,
    key: &[u8],
    value: Option<&V>,
    header: RowHeader,
    out: &mut Vec<u8>,
    scratch: &mut Vec<u8>,
) -> Done<u32> {
    out.clear();
    match value {
        Some(value) => {
            row::put_value(out, header, value.encoded(scratch)?);
            cx.host.put(store, key, out)?;
        }
        None => cx.host.delete(store, key)?,
    }
    Ok((key.len() + out.len()) as u32)
}
