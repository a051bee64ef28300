//! A task's own writes, until the committed store has them.

use super::{
    Field, KeyRange, Store, StoreId,
    disk::DiskError,
    heap::Row,
    merge,
    rows::{Key, Layer},
};

/// The writes of the commit in flight and of the one being gathered. Reads see them over the committed rows.
#[derive(Default)]
pub struct Overlay {
    open: Layer,
    sealed: Layer,
    changed: bool,
}

impl Overlay {
    /// The value of a key.
    pub fn get<'a>(
        &'a self,
        below: &'a Store,
        id: StoreId,
        key: &[u8],
    ) -> Result<Option<Field<'a>>, DiskError> {
        let key = Key::new(key);
        match self.open.get(id, key).or_else(|| self.sealed.get(id, key)) {
            Some(row) => Ok(row.value.map(Field::Memory)),
            None => below.find(id, key),
        }
    }

    /// One store's rows in a range.
    pub fn range<'a>(
        &'a mut self,
        below: &'a mut Store,
        id: StoreId,
        range: KeyRange<'a>,
    ) -> impl Iterator<Item = Result<(Field<'a>, Field<'a>), DiskError>> + 'a {
        let below = merge(self.sealed.rows(id).range(range), below.range(id, range), range.reverse);
        merge(self.open.rows(id).range(range), below, range.reverse)
    }

    /// Sets a key's value, or deletes the key.
    pub fn set(&mut self, id: StoreId, key: &[u8], value: Option<&[u8]>) {
        self.open.rows(id).set(Key::new(key), value, 0);
        self.changed = true;
    }

    /// Deletes a key. A row that comes and goes within one commit never reaches the changelog.
    pub fn delete(&mut self, below: &Store, id: StoreId, key: &[u8]) {
        let (key, open) = (Key::new(key), self.open.rows(id));
        if open.get(key).is_some() && self.sealed.get(id, key).is_none() && below.surely_lacks(id, key) {
            open.remove(key);
        } else {
            open.set(key, None, 0);
        }
        self.changed = true;
    }

    /// Whether anything was written since the last seal.
    pub fn has_changes(&self) -> bool {
        self.changed
    }

    /// Gives the changes since the last seal, which must have been released. They stay readable until
    /// [`Self::release`].
    pub fn seal(&mut self) -> impl Iterator<Item = (StoreId, Row<'_>)> {
        (self.sealed, self.changed) = (std::mem::take(&mut self.open), false);
        self.sealed.iter()
    }

    /// Forgets the sealed changes, now that the committed store has them.
    pub fn release(&mut self) {
        self.sealed = Layer::default();
    }
}
