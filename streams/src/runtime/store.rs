//! The byte store that a host gives each task.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

use bytes::Bytes;

use super::StoreId;

/// The longest key that a task writes to a [`Store`]. The shortest is empty.
pub const MAX_KEY_BYTES: usize = 60_000;

/// Takes the key and value of each row of a range, and says whether to go on.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> ControlFlow<()>;

/// A store that cannot be read or written. It ends the task, whatever the error policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(Box<str>);

impl StoreError {
    /// An error with this message.
    pub fn new(message: impl ToString) -> Self {
        Self(message.to_string().into())
    }
}

/// All stores of one task. Reads see the task's own writes, committed or not.
///
/// Writes can come during any call on the task, and belong to its next commit.
pub trait Store {
    /// The value of a key. This is also how a task reads a [global table](super::GlobalPlan).
    fn get(&mut self, store: StoreId, key: &[u8]) -> Result<Option<Bytes>, StoreError>;

    /// Visits the rows from `from` on and before `to`, in the order of their keys' bytes. Most visits stop
    /// after a few rows. A task never passes a `to` that is below `from`.
    fn range(
        &mut self,
        store: StoreId,
        from: &[u8],
        to: Option<&[u8]>,
        visit: Visit<'_>,
    ) -> Result<(), StoreError>;

    /// Sets the value of a key.
    fn put(&mut self, store: StoreId, key: &[u8], value: &[u8]) -> Result<(), StoreError>;

    /// Removes a key, which may be absent.
    fn delete(&mut self, store: StoreId, key: &[u8]) -> Result<(), StoreError>;
}

/// A [`Store`] in memory that can go back to its last commit.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    stores: BTreeMap<StoreId, BTreeMap<Bytes, Bytes>>,
    undo: Vec<(StoreId, Bytes, Option<Bytes>)>,
}

impl MemoryStore {
    /// Keeps the writes made so far.
    pub fn commit(&mut self) {
        self.undo.clear();
    }

    /// Forgets the writes made since the last commit.
    pub fn roll_back(&mut self) {
        for (store, key, value) in self.undo.drain(..).rev() {
            let rows = self.stores.entry(store).or_default();
            match value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
    }

    /// How many rows a store has.
    pub fn rows(&self, store: StoreId) -> usize {
        self.stores.get(&store).map_or(0, BTreeMap::len)
    }
}

impl Store for MemoryStore {
    fn get(&mut self, store: StoreId, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        Ok(self.stores.get(&store).and_then(|rows| rows.get(key)).cloned())
    }

    fn range(
        &mut self,
        store: StoreId,
        from: &[u8],
        to: Option<&[u8]>,
        visit: Visit<'_>,
    ) -> Result<(), StoreError> {
        if let Some(rows) = self.stores.get(&store).filter(|_| to.is_none_or(|to| from < to)) {
            let bounds = (Bound::Included(from), to.map_or(Bound::Unbounded, Bound::Excluded));
            let _ = rows.range::<[u8], _>(bounds).try_for_each(|(key, value)| visit(key, value));
        }
        Ok(())
    }

    fn put(&mut self, store: StoreId, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        let key = Bytes::copy_from_slice(key);
        let old = self.stores.entry(store).or_default().insert(key.clone(), Bytes::copy_from_slice(value));
        self.undo.push((store, key, old));
        Ok(())
    }

    fn delete(&mut self, store: StoreId, key: &[u8]) -> Result<(), StoreError> {
        if let Some((key, old)) = self.stores.get_mut(&store).and_then(|rows| rows.remove_entry(key)) {
            self.undo.push((store, key, Some(old)));
        }
        Ok(())
    }
}
