//! A [`Disk`] for tests and simulations.

use std::{collections::BTreeMap, sync::Arc};

use fjall::Slice;
use parking_lot::Mutex;

use super::{Disk, DiskError, DiskRows, KeyRange};

/// A disk in memory. Clones share their rows.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<BTreeMap<Slice, Slice>>>);

impl Disk for MemoryDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>, DiskError> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn range(&self, range: KeyRange<'_>) -> DiskRows<'static> {
        if range.is_empty() {
            return Box::new(std::iter::empty());
        }
        let map = self.0.lock();
        let rows = map.range::<[u8], _>(range.bounds()).map(|(key, value)| Ok((key.clone(), value.clone())));
        let rows: Vec<_> = if range.reverse { rows.rev().collect() } else { rows.collect() };
        Box::new(rows.into_iter())
    }

    fn write(&self, changes: &mut dyn Iterator<Item = (Slice, Option<Slice>)>) -> Result<(), DiskError> {
        let mut map = self.0.lock();
        for (key, value) in changes {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        Ok(())
    }

    fn clear(&self) -> Result<(), DiskError> {
        self.0.lock().clear();
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.0.lock().iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()
    }
}
