//! A task's own writes, until the committed store has them.

use fjall::Slice;

use super::{
    KeyRange, Store, StoreId,
    disk::DiskError,
    merge,
    rows::{Layer, Row},
};

/// The writes of the commit in flight and of the one being gathered. Reads see them over the committed rows.
#[derive(Default)]
pub struct Overlay {
    memory: Layer,
    /// Marks the writes since the last seal. There are only ever two generations, so it may wrap.
    generation: u32,
    changed: bool,
}

impl Overlay {
    /// The value of a key.
    pub fn get(&self, below: &Store, id: StoreId, key: &[u8]) -> Result<Option<Slice>, DiskError> {
        match self.memory.get(id, key) {
            Some(row) => Ok(row.value().cloned()),
            None => below.get(id, key),
        }
    }

    /// One store's rows in a range.
    pub fn range<'a>(
        &'a mut self,
        below: &'a mut Store,
        id: StoreId,
        range: KeyRange<'a>,
    ) -> impl Iterator<Item = Result<(Slice, Slice), DiskError>> + 'a {
        merge(self.memory.rows(id).range(range), below.range(id, range), range.reverse)
    }

    /// Sets a key's value, or deletes the key.
    pub fn set(&mut self, id: StoreId, key: &[u8], value: Option<&[u8]>) {
        self.memory.rows(id).set(key, value, self.generation);
        self.changed = true;
    }

    /// Whether anything was written since the last seal.
    pub fn has_changes(&self) -> bool {
        self.changed
    }

    /// Gives the changes since the last seal, in no order. They stay readable until [`Self::release`].
    pub fn seal(&mut self) -> impl Iterator<Item = (StoreId, &Row)> {
        let sealed = self.generation;
        (self.generation, self.changed) = (sealed.wrapping_add(1), false);
        self.memory.written_since(0).filter(move |(_, row)| row.generation == sealed)
    }

    /// Forgets the sealed changes, now that the committed store has them.
    pub fn release(&mut self) {
        self.memory.stores().for_each(|(_, rows)| rows.retain(|row| row.generation == self.generation));
    }
}
